"""Lets the tests that speak NumPy drive the CUDA kernels."""

import numpy as np
import pytest
import torch

from tests import emulation
from yolo_engine import ops
from yolo_engine.ops import gpu

GPUS = [
    "emulated",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


class OnDevice:
    """`ops`, with each array sent to a device, strides and all, and each result brought back."""

    def __init__(self, device):
        self.device = device

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(ops, name)(*map(self.send, arguments), **options)
            if isinstance(result, ops.BoxBatch):
                return ops.BoxBatch._make(part.cpu().numpy() for part in result)
            return result.cpu().numpy()

        return call if name in ops.__all__ else object.__getattribute__(self, name)

    def send(self, value):
        if isinstance(value, list):
            return [self.send(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        tensor = torch.from_numpy(value)
        if tensor.numel() == 0:
            return tensor.to(self.device)
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=self.device).copy_(tensor)


def on_gpu(name):
    if name == "cuda":
        assert gpu.kernels_for(torch.empty(0, device="cuda")), "the CPU must not stand in for the CUDA kernels"
        yield OnDevice("cuda")
    else:
        with emulation.emulated():
            yield OnDevice("cpu")
