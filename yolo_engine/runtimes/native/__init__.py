"""Our own CPU runtime, which needs no torch.

`lowering` turns an architecture into steps, `fusion` joins some of them, `algorithms` chooses how each convolution is
computed, `packing` lays out the weights, and `schedule` gives the steps their order and memory. `model` holds the
result and runs it in csrc/cpu/net.
"""
