"""Ways around the slow spots of training with torch on a CPU. docs/training.md gives what each one saves."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from yolo_engine.nn import Network
from yolo_engine.nn.fixed import Dropout

NARROW = 16  # channels, up to which torch's channels-last batch norm is slow
ROW = 256  # values side by side that keep it busy
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, for the rest of the process, where it would map and zero new pages each step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Treat subnormal numbers, on which many processors crawl, as 0: in this thread, and those that it starts."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def use_quick_layers(network: Network) -> None:
    """Swap in modules that hold the same arrays and compute the same, sooner."""
    for index, layer in enumerate(network.layers):
        norm = getattr(layer, "norm", None)
        if norm is not None and norm.num_features <= NARROW:
            layer.norm = NarrowBatchNorm(norm.num_features, norm.eps, norm.momentum)
            layer.norm.load_state_dict(norm.state_dict())
        if isinstance(layer, Dropout):
            network.layers[index] = QuickDropout(layer.spec)  # type: ignore[index]


class QuickDropout(Dropout):
    """Spends 16 random bits on each value, where torch draws a double for it."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.spec.probability * 2**16)
        if not self.training or dropped in (0, 2**16):
            return super().forward(x)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        mask = torch.empty_like(x, memory_format=torch.channels_last)
        torch.ge(bits[: x.numel()], dropped - 2**15, out=mask.permute(0, 2, 3, 1).view(-1))
        return x * mask.mul_(2**16 / (2**16 - dropped))


class NarrowBatchNorm(nn.BatchNorm2d):
    """Batch norm for few channels in channels-last memory. It lays many pixels side by side, to fill wide vectors."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.numel() // self.num_features
        if not self.training or pixels < ROW:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        y, mean, variance = _SideBySideNorm.apply(x, self.weight, self.bias, self.eps)
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * (pixels / (pixels - 1)), self.momentum)
        return y


def _rows(x: Tensor) -> Tensor:
    """[B, C, H, W] as rows of several whole pixels, which is a view of channels-last memory."""
    channels = x.shape[1]
    abreast = math.gcd(x.numel() // channels, 1 << (ROW // channels).bit_length() - 1)
    return x.permute(0, 2, 3, 1).reshape(-1, abreast * channels)


class _SideBySideNorm(torch.autograd.Function):
    """Reduces each column of `_rows` with torch's own kernels, then pools the columns of each channel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        rows = _rows(x)
        means, variances = (part.view(-1, len(gamma)) for part in torch.batch_norm_update_stats(rows, None, None, 0))
        mean = means.mean(0)
        variance = (variances + (means - mean).square()).mean(0)
        inverse = (variance + eps).rsqrt()
        gain = gamma * inverse
        y = torch.empty_like(x, memory_format=torch.channels_last)
        torch.addcmul((beta - mean * gain).repeat(len(means)), rows, gain.repeat(len(means)), out=_rows(y))
        ctx.save_for_backward(rows, mean, inverse, gain)
        ctx.mark_non_differentiable(mean, variance)
        return y, mean, variance

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        rows, mean, inverse, gain = ctx.saved_tensors
        d_rows, abreast, pixels = _rows(d_y).contiguous(), rows.shape[1] // len(mean), rows.numel() // len(mean)
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            d_rows, rows, *[None] * 3, mean.repeat(abreast), inverse.repeat(abreast), True, 0, [False, True, True]
        )
        d_gamma, d_beta = (part.view(abreast, -1).sum(0) for part in sums)
        slope = -gain * inverse * d_gamma / pixels
        shift = -gain * d_beta / pixels - slope * mean
        d_x = torch.empty_like(d_y, memory_format=torch.channels_last)
        torch.addcmul(shift.repeat(abreast), rows, slope.repeat(abreast), out=_rows(d_x))
        _rows(d_x).addcmul_(d_rows, gain.repeat(abreast))
        return d_x, d_gamma, d_beta, None
