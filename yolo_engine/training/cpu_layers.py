"""Layers that train on a CPU through the kernels in csrc/cpu/train. Torch's own operations are their reference."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_engine.darknet.layers import learned
from yolo_engine.nn import Network
from yolo_engine.nn.activations import ACTIVATIONS
from yolo_engine.nn.fixed import Dropout
from yolo_engine.nn.learned import Convolution
from yolo_engine.nn.pools import blur
from yolo_engine.ops import backend

SLOPES = {"linear": 1.0, "leaky": 0.1, "revleaky": 0.1, "relie": 0.01, "relu": 0.0}
"""The activations that batch norm applies on its way out, by their slope below 0."""

LEAST_WINOGRAD_PIXELS = 256  # in a mini-batch; with fewer, transforming the weights costs more than it saves


def use_cpu_kernels(network: Network) -> None:
    """Have the network's layers compute the same, sooner, whenever they train in float32."""
    if not backend.native() or not (backend.cpu.has_openmp or torch.get_num_threads() == 1):
        return
    for layer in network.layers:
        if quicker := {Convolution: CpuConvolution, Dropout: CpuDropout}.get(type(layer)):
            layer.__class__ = quicker  # which keeps its arrays, and the layers that share them


def _applies(layer: torch.nn.Module, x: Tensor) -> bool:
    return layer.training and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _method(spec: learned.Convolution, x: Tensor) -> str | None:
    """The kernel that suits a convolution, if one does."""
    filters, channels = spec.shape.channels, spec.input.channels
    if spec.blur or spec.dilation > 1 or spec.padding != spec.size // 2 or spec.stride not in ((1, 1), (2, 2)):
        return None
    if spec.groups == channels == filters and spec.size in (3, 5):
        return "depthwise"
    # Without AVX2 our matrix product is no match for torch's, and on Arm it has not been timed.
    if spec.groups > 1 or spec.stride != (1, 1) or backend.cpu_kernels() not in ("avx2", "avx512"):
        return None
    if spec.size == 3 and not (filters % 16 or channels % 16) and x.numel() // channels >= LEAST_WINOGRAD_PIXELS:
        return "winograd"
    return "pointwise" if spec.size == 1 else None


class CpuConvolution(Convolution):
    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (_applies(self, x) and (method := _method(self.spec, x))):
            return super().multiply(x, weight, bias)
        y = _Convolve.apply(x, weight, method, self.spec.stride[0])
        return y if bias is None else y.add_(bias[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        norm, spec = self.norm, self.spec
        if norm is None or self.folded_weight is not None or not _applies(self, x):
            return super().forward(x)
        x = _Normalize.apply(
            self.multiply(x, self.weight, None), norm.weight, norm.bias, norm, SLOPES.get(spec.activation, 1.0)
        )
        return blur(x if spec.activation in SLOPES else ACTIVATIONS[spec.activation](x), spec.blur, spec.stride)


class CpuDropout(Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not _applies(self, x):
            return super().forward(x)
        return _Dropout.apply(x, self.spec.probability, int(torch.randint(2**62, ())))


def _input(x: Tensor) -> np.ndarray:
    """The tensor as the kernels read it. Some channels of a channels-last tensor, as routes give, need no copy."""
    images, channel, line, pixel = x.stride()
    _, channels, height, width = x.shape
    if not (channel == 1 and pixel >= channels and line == width * pixel and images == height * line):
        x = x.contiguous(memory_format=torch.channels_last)
    return x.detach().numpy()


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)


def _by_filter(weight: Tensor) -> np.ndarray:
    """[filters, size, size, channels], which is a view of channels-last weights."""
    return np.ascontiguousarray(weight.detach().numpy().transpose(0, 2, 3, 1))


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, method: str, stride: int) -> Tensor:
        images, _, height, width = x.shape
        y = _empty(images, len(weight), (height - 1) // stride + 1, (width - 1) // stride + 1)
        backend.cpu.convolve(method, _input(x), _by_filter(weight), stride, y.numpy(), torch.get_num_threads())
        ctx.save_for_backward(x, weight)
        ctx.method, ctx.stride = method, stride
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        d_x = _empty(*x.shape) if ctx.needs_input_grad[0] else None
        d_weight = _empty(*weight.shape) if ctx.needs_input_grad[1] else None
        outputs = None if d_x is None else d_x.numpy(), None if d_weight is None else _by_filter(d_weight)
        backend.cpu.convolve_backward(
            ctx.method, _input(x), _by_filter(weight), ctx.stride, _input(d_y), *outputs, torch.get_num_threads()
        )
        return d_x, d_weight, None, None


class _Normalize(torch.autograd.Function):
    """Batch norm and a leaky activation. It also moves the running statistics of `norm`.

    The input's gradient takes the input's place, so nothing else may hold the input, and there is one backward pass.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, norm: Any, slope: float) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        y, statistics = _empty(*x.shape), np.empty((2, len(scale)), np.float32)
        ctx.settings = scale.detach().numpy(), bias.detach().numpy(), statistics, norm.eps, slope
        backend.cpu.normalize(_input(x), ctx.settings, y.numpy(), torch.get_num_threads())
        ctx.save_for_backward(x)
        mean, variance, pixels = norm.running_mean.numpy(), norm.running_var.numpy(), x.numel() // len(scale)
        mean += norm.momentum * (statistics[0] - mean)
        variance += norm.momentum * (statistics[1] * (pixels / max(pixels - 1, 1)) - variance)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        d_x, d_scale, d_bias = x.detach(), x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
        outputs = d_x.numpy(), d_scale.numpy(), d_bias.numpy()
        backend.cpu.normalize_backward(_input(x), ctx.settings, _input(d_y), *outputs, torch.get_num_threads())
        return d_x, d_scale, d_bias, None, None


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, probability: float, seed: int) -> Tensor:
        ctx.settings = probability, seed
        return _dropped(x, probability, seed)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        return _dropped(d_y, *ctx.settings), None, None


def _dropped(x: Tensor, probability: float, seed: int) -> Tensor:
    y = _empty(*x.shape)
    backend.cpu.dropout(_input(x), probability, seed, y.numpy(), torch.get_num_threads())
    return y
