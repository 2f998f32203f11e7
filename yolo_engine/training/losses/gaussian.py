"""The loss of Gaussian YOLOv3, as AlexeyAB's Darknet computes it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from yolo_engine.training.losses.yolo import Positives, YoloLoss

SPREAD_FLOOR = 0.3
DENSITY_FLOOR = 1e-9


@dataclass(frozen=True)
class GaussianLoss(YoloLoss):
    """The loss of a [Gaussian_yolo] head, whose slots give a spread after each of tx, ty, tw and th."""

    uc_normalizer: float = 1.0

    @property
    def _averages_boxes(self) -> bool:
        return True

    def _coordinates(self, raw: Tensor) -> Tensor:
        return raw[..., 0:8:2]

    def _box_delta(self, pairs: Positives) -> tuple[Tensor, Tensor]:
        residual, spread = pairs.residuals, pairs.raw[:, 1:8:2].sigmoid()
        density = (-(residual / spread).square() / 2).exp() / (math.sqrt(2 * math.pi) * (spread + SPREAD_FLOOR))
        weight = pairs.truths.small_box_weight() / 2 * density / (density + DENSITY_FLOOR)
        delta, error = super()._box_delta(pairs)
        if self.iou_loss == "mse":
            delta = self.iou_normalizer * pairs.weights[:, None] * weight * residual / spread**2
        spread_delta = self.uc_normalizer * weight * (residual**2 / spread**3 - 1 / (spread + SPREAD_FLOOR))
        both = torch.stack([delta, spread_delta], -1).flatten(1)
        return both.nan_to_num(0, 0, 0).clamp(-self.max_delta, self.max_delta), error
