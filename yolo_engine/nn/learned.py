"""Layers that hold learned arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo_engine.darknet.layers import learned
from yolo_engine.nn.activations import ACTIVATIONS
from yolo_engine.nn.layer import Layer
from yolo_engine.nn.pools import blur

_FOLD_CHUNK = 2**16  # values widened to double precision at a time, so that they stay in cache


def _batch_norm(channels: int) -> nn.BatchNorm2d:
    """Darknet's on a GPU. The running variance starts at 1, where Darknet's 0 makes an untrained network overflow."""
    return nn.BatchNorm2d(channels, eps=1e-5, momentum=0.01)


def _norm_arrays(norm: Any) -> dict[str, Tensor]:
    return {"bias": norm.bias, "scale": norm.weight, "mean": norm.running_mean, "variance": norm.running_var}


class Weighted[Spec: learned.Weighted](Layer[Spec]):
    """`weight`, then `norm` or `bias`, then the activation."""

    filter_axis = 0
    folded_weight: Tensor | None
    folded_bias: Tensor | None

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.weight = nn.Parameter(torch.empty(spec.kernel))
        self.bias = None if spec.normalize else nn.Parameter(torch.empty(spec.arrays["bias"]))
        self.norm = _batch_norm(spec.shape.channels) if spec.normalize else None
        self.register_buffer("folded_weight", None, persistent=False)
        self.register_buffer("folded_bias", None, persistent=False)

    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.spec.activation](self.respond(x, self.multiply))

    def respond(self, x: Tensor, multiply: Callable[[Tensor, Tensor, Tensor | None], Tensor]) -> Tensor:
        """Apply this layer's arrays through `multiply`, which may belong to a layer that shares them."""
        if self.folded_weight is not None:
            return multiply(x, self.folded_weight, self.folded_bias)
        x = multiply(x, self.weight, self.bias)
        return x if self.norm is None else self.norm(x)

    def arrays(self) -> dict[str, Tensor]:
        return {"kernel": self.weight} | (_norm_arrays(self.norm) if self.bias is None else {"bias": self.bias})

    @torch.no_grad()
    def initialize(self) -> None:
        scale = math.sqrt(2 / self.spec.fan_in)
        if self.spec.normalize or not isinstance(self, Convolution):
            self.weight.uniform_(-scale, scale)
        else:  # pjreddie's values: AlexeyAB's narrower ones fade away through layers with no batch norm
            self.weight.normal_(0, scale)
        if self.bias is not None:
            self.bias.zero_()

    def freeze(self) -> None:
        super().freeze()
        if self.norm is not None:
            self.folded_weight = self.weight.detach().clone()
            self.folded_bias = self._fold(self.folded_weight)

    def fuse(self) -> None:
        if self.norm is not None:
            self.bias = nn.Parameter(self._fold(self.weight), requires_grad=False)
            self.norm = self.folded_weight = self.folded_bias = None

    @torch.no_grad()
    def _fold(self, weight: Tensor) -> Tensor:
        """Scale `weight` in place and return the bias, in double precision like AlexeyAB's fuse_conv_batchnorm."""
        beta, gamma, mean, variance = (array.double() for array in _norm_arrays(self.norm).values())
        gain = gamma / (variance + 1e-5).sqrt()
        filters = weight.movedim(self.filter_axis, -1)
        step = max(1, _FOLD_CHUNK // self.spec.fan_in) if weight.is_cpu else len(gain)
        for part, gains in zip(filters.split(step, -1), gain.split(step), strict=True):
            part.copy_(part.double().mul_(gains))
        return (beta - gain * mean).to(weight.dtype)


def _convolve(spec: learned.Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padding = spec.padding * spec.dilation
    # Darknet's output size ignores dilation, so unless the padding is half the kernel it reads past the far edges.
    if overhang := (spec.dilation - 1) * (spec.size - 1 - 2 * spec.padding):
        x, padding = F.pad(x, (padding, padding + overhang) * 2), 0
    return F.conv2d(x, weight, bias, 1 if spec.blur else spec.stride, padding, spec.dilation, spec.groups)


class Convolution(Weighted[learned.Convolution]):
    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _convolve(self.spec, x, weight, bias)

    def forward(self, x: Tensor) -> Tensor:
        return blur(super().forward(x), self.spec.blur, self.spec.stride)


class SharedConvolution(Layer[learned.Convolution]):
    """A convolution with another's arrays, and its own stride, dilation and activation."""

    def __init__(self, spec: learned.Convolution, owner: Convolution) -> None:
        super().__init__(spec)
        self._owner = (owner,)  # in a tuple, so that torch does not count its arrays twice

    def forward(self, x: Tensor) -> Tensor:
        x = self._owner[0].respond(x, partial(_convolve, self.spec))
        return blur(ACTIVATIONS[self.spec.activation](x), self.spec.blur, self.spec.stride)


class Deconvolution(Weighted[learned.Deconvolution]):
    filter_axis = 1

    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv_transpose2d(x, weight, bias, self.spec.stride, self.spec.padding)


class Connected(Weighted[learned.Connected]):
    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(x.flatten(1), weight, bias)[:, :, None, None]


class Local(Weighted[learned.Local]):
    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        spec = self.spec
        patches = F.unfold(x, spec.size, padding=spec.padding, stride=spec.stride)  # [B, patch, positions]
        sums = torch.bmm(patches.permute(2, 0, 1).contiguous(), weight.transpose(1, 2))  # [positions, B, filters]
        x = sums.permute(1, 2, 0).reshape(-1, *spec.shape)
        return x if bias is None else x + bias


class BatchNorm(Layer[learned.BatchNorm]):
    def __init__(self, spec: learned.BatchNorm) -> None:
        super().__init__(spec)
        self.norm = _batch_norm(spec.shape.channels)
        self.frozen = False

    def arrays(self) -> dict[str, Tensor]:
        return _norm_arrays(self.norm)

    def freeze(self) -> None:
        super().freeze()
        self.frozen = True

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        if self.frozen or not self.training:
            beta, gamma, mean, variance = (array[:, None, None] for array in _norm_arrays(norm).values())
            gain = gamma / (variance + norm.eps).sqrt()
            return x * gain + (beta - gain * mean)
        return norm(x)


class Implicit(Layer[learned.Implicit]):
    def __init__(self, spec: learned.Implicit) -> None:
        super().__init__(spec)
        self.values = nn.Parameter(torch.empty(spec.arrays["values"]))

    def arrays(self) -> dict[str, Tensor]:
        return {"values": self.values}

    def initialize(self) -> None:
        nn.init.uniform_(self.values, self.spec.mean - self.spec.spread, self.spec.mean + self.spec.spread)

    def forward(self, image: Tensor) -> Tensor:
        return self.values[None, :, :, None].expand(image.shape[0], -1, -1, -1)
