"""Lets the tests that speak NumPy drive the CUDA kernels."""

import numpy as np
import torch

from yolo_engine import ops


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
