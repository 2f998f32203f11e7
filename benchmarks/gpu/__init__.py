"""Proves the CUDA kernels on a GPU: `python -m benchmarks.gpu`."""
