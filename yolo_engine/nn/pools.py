"""Pooling layers."""

import math
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from yolo_engine.darknet.layers import fixed
from yolo_engine.nn.layer import Layer


def blur(x: Tensor, kind: int, stride: tuple[int, int]) -> Tensor:
    """AlexeyAB's antialiasing, which applies a layer's stride: 0 is none, 1 is [1, 2, 1] both ways, 2 a 2 x 2 mean."""
    if kind == 0:
        return x
    if kind == 1:  # [1, 2, 1] is [1, 1] twice
        x = F.avg_pool2d(x, 2, 1, padding=1)
    return F.avg_pool2d(x, 2, stride)


def _pad(x: Tensor, total: int, value: float) -> Tensor:
    return F.pad(x, (total // 2, total - total // 2) * 2, value=value) if total else x


def _running_max(x: Tensor, axis: int, size: int, stride: int) -> Tensor:
    """The greatest of each window along one axis. Each round doubles the cells that a value covers."""
    covered = 1
    while covered < size:
        shift = min(covered, size - covered)
        covered += shift
        starts = slice(0, x.shape[axis] - shift, stride if covered == size else 1)
        ends = slice(shift, None, starts.step)
        x = reduce(torch.maximum, (x[(slice(None),) * axis + (part,)] for part in (starts, ends)))
    return x


class MaxPool(Layer[fixed.MaxPool]):
    def forward(self, x: Tensor) -> Tensor:
        spec = self.spec
        stride = (1, 1) if spec.blur else spec.stride
        eager = not (torch.jit.is_tracing() or torch.compiler.is_compiling())
        plain = x.is_cpu and not x.requires_grad and spec.size > 1 and eager
        return blur(self._by_slices(x, stride) if plain else self._by_torch(x, stride), spec.blur, spec.stride)

    def _by_torch(self, x: Tensor, stride: tuple[int, int]) -> Tensor:
        size, padding = self.spec.size, self.spec.padding
        if (size, padding, stride) == (2, 1, (2, 2)):
            return F.max_pool2d(x, size, stride, ceil_mode=True)
        if padding % 2 == 0 and padding <= size:
            return F.max_pool2d(x, size, stride, padding // 2)
        return F.max_pool2d(_pad(x, padding, -math.inf), size, stride)

    def _by_slices(self, x: Tensor, stride: tuple[int, int]) -> Tensor:
        """Quicker on a CPU than torch's pool, which also finds the indices that only a backward pass needs."""
        size, padding = self.spec.size, self.spec.padding
        unread = padding == 1 and all((side + 1 - size) % step for side, step in zip(x.shape[2:], stride, strict=True))
        x = _pad(x, 0 if unread else padding, -math.inf)
        return _running_max(_running_max(x, 2, size, stride[0]), 3, size, stride[1])


class AveragePool(Layer[fixed.AveragePool]):
    def forward(self, x: Tensor) -> Tensor:
        spec = self.spec
        total, inside = (
            F.avg_pool2d(_pad(values, spec.padding, 0), spec.size, spec.stride)
            for values in (x, torch.ones_like(x[:1, :1]))
        )
        return total / inside


class GlobalAverage(Layer[fixed.GlobalAverage]):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)


class DepthPool(Layer[fixed.DepthPool]):
    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, self.spec.channels)).amax(1)
