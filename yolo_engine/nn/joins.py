"""Layers that combine several inputs."""

import torch
from torch import Tensor, nn

from yolo_engine.darknet import joins
from yolo_engine.nn.activations import ACTIVATIONS
from yolo_engine.nn.layer import Layer


class Route(Layer[joins.Route]):
    def forward(self, *inputs: Tensor) -> Tensor:
        groups, group_id = self.spec.groups, self.spec.group_id
        parts = [x.chunk(groups, 1)[group_id] for x in inputs] if groups > 1 else inputs
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _overlap(x: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Views of the cells that pjreddie's shortcut_cpu pairs: the first channels, and every nth cell of the larger."""
    channels, height, width = (min(sides) for sides in zip(x.shape[1:], other.shape[1:], strict=True))

    def view(tensor: Tensor) -> Tensor:
        step = tensor.shape[3] // width
        return tensor[:, :channels, : height * step : step, : width * step : step]

    return view(x), view(other)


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
        x = x.clone()
        for other in others:
            ours, theirs = _overlap(x, other)
            ours.mul_(spec.alpha).add_(theirs, alpha=spec.beta)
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
