"""Darknet's activations, by their names in a cfg. Each may overwrite its input, so give it a tensor of your own."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F


def _bent(x: Tensor, low: float, high: float, inside: float, outside: float) -> Tensor:
    """A line through 0 with one slope from `low` to `high` and another beyond them."""
    middle = x.clamp(low, high)
    return middle * inside + (x - middle) * outside


def _stair(x: Tensor) -> Tensor:
    floor, half = x.floor(), (x / 2).floor()
    return half + (x - floor) * (floor - 2 * half)


def _share(x: Tensor) -> Tensor:
    return x / (x.sum(1, keepdim=True) + 1e-4)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: F.leaky_relu_(x, 0.1),
    "revleaky": lambda x: F.leaky_relu_(x, 0.1),
    "relie": lambda x: F.leaky_relu_(x, 0.01),
    "relu": torch.relu_,
    "relu6": lambda x: F.relu6(x, inplace=True),
    "logistic": torch.sigmoid_,
    "loggy": lambda x: 2 * x.sigmoid() - 1,
    "tanh": torch.tanh_,
    # Autograd needs the input of these two, and would copy it first.
    "mish": lambda x: F.mish(x, inplace=not x.requires_grad),
    "swish": lambda x: F.silu(x, inplace=not x.requires_grad),
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
    "ramp": lambda x: x.relu() + 0.1 * x,
    "elu": F.elu_,
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "hardtan": F.hardtanh_,
    "lhtan": lambda x: _bent(x, 0, 1, 1, 0.001),
    "plse": lambda x: _bent(x, -4, 4, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "normalize_channels": lambda x: _share(x.relu()),
    "normalize_channels_softmax": lambda x: _share(x.exp()),
    "normalize_channels_softmax_maxval": lambda x: _share((x - x.amax(1, keepdim=True)).exp()),
}
