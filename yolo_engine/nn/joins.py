"""Layers that combine several inputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo_engine.darknet.layers import joins
from yolo_engine.nn.activations import ACTIVATIONS
from yolo_engine.nn.layer import Layer


class Route(Layer[joins.Route]):
    def forward(self, *inputs: Tensor) -> Tensor:
        groups, group_id = self.spec.groups, self.spec.group_id
        parts = [x.chunk(groups, 1)[group_id] for x in inputs] if groups > 1 else inputs
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _paired(x: Tensor, other: Tensor) -> Tensor:
    """`other` in the shape of `x`, with 0 in the cells that pjreddie's shortcut_cpu leaves alone.

    That function pairs the first channels, and every nth cell of the larger.
    """
    channels, height, width = (min(sides) for sides in zip(x.shape[1:], other.shape[1:], strict=True))
    step, spread = other.shape[3] // width, x.shape[3] // width
    other = other[:, :channels, : height * step : step, : width * step : step]
    if spread > 1:
        corner = F.pad(other.new_ones(1, 1), (0, spread - 1) * 2).repeat(1, 1, height, width)
        other = F.interpolate(other, scale_factor=float(spread), mode="nearest") * corner
    lacking = [side for axis in (3, 2, 1) for side in (0, x.shape[axis] - other.shape[axis])]
    return F.pad(other, lacking) if any(lacking) else other


class Shortcut(Layer[joins.Shortcut]):
    def __init__(self, spec: joins.Shortcut) -> None:
        super().__init__(spec)
        self.values = nn.Parameter(torch.ones(spec.weights)) if spec.weights else None

    def arrays(self) -> dict[str, Tensor]:
        return {} if self.values is None else {"values": self.values}

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        spec = self.spec
        if self.values is not None:
            first, *rest = self._shares(self.values)
            x = x * first
            others = tuple(
                other[:, : x.shape[1]] * share[: other.shape[1]] for other, share in zip(others, rest, strict=True)
            )
        if spec.even and spec.alpha == spec.beta == 1:
            return ACTIVATIONS[spec.activation](sum(others, x))
        for other in others:
            if spec.alpha != 1:
                x = x * (1 + (spec.alpha - 1) * _paired(x, torch.ones_like(other[:1])))
            x = x + _paired(x, other if spec.beta == 1 else other * spec.beta)
        return ACTIVATIONS[spec.activation](x)

    def _shares(self, weights: Tensor) -> Tensor:
        """Each input's factor, as [inputs, channels or 1, 1, 1]."""
        if self.spec.normalization != "none":
            relu = self.spec.normalization == "relu"
            weights = weights.clamp(min=0.001) if relu else (weights - weights.amax(0)).exp()
            weights = weights / (weights.sum(0) + 1e-4)
        return weights.reshape(len(self.spec.sources), -1, 1, 1)


class Product(Layer[joins.Product]):
    def forward(self, factor: Tensor, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.spec.activation](x * factor)
