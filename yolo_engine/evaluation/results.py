"""What an evaluation finds. Every figure is a fraction."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ERROR_KINDS = ("correct", "localisation", "similar", "other", "background")
RECALL_STEPS = np.arange(101) / 100


@dataclass(frozen=True)
class ClassScore:
    """One class's results. All but `ap` are taken at the lowest IoU threshold."""

    name: str
    objects: int
    detections: int
    ap: float | None  # None if the class is left out of the mean
    precision: float  # these three are at the best F1
    recall: float
    f1: float
    confidence: float | None  # the lowest score kept at the best F1; None if nothing was hit
    errors: dict[str, int]  # the best-scoring detections, as many as there are objects, by ERROR_KINDS
    curve: list[float] = field(repr=False)  # the highest precision at or past each of RECALL_STEPS


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    iou_thresholds: tuple[float, ...]
    images: int
    classes: tuple[ClassScore, ...] = field(repr=False)  # by class id
    coco: dict[str, float | None] | None = None  # the 12 figures; None for a size that has no objects

    @property
    def per_class(self) -> dict[str, float]:
        """AP of each class in the mean. Classes that share a name are told apart by number."""
        uses = Counter(entry.name for entry in self.classes)
        return {
            entry.name if uses[entry.name] == 1 else f"{entry.name} ({number})": entry.ap
            for number, entry in enumerate(self.classes)
            if entry.ap is not None
        }

    @property
    def map(self) -> float:
        return float(np.mean([entry.ap for entry in self.classes if entry.ap is not None]))

    @property
    def errors(self) -> dict[str, float]:
        """Each kind's share of a class's best detections, averaged over the classes that have any."""
        counts = np.array([[entry.errors[kind] for kind in ERROR_KINDS] for entry in self.classes])
        counts = counts[counts.any(1)]
        shares = (counts / counts.sum(1, keepdims=True)).sum(0) / max(len(counts), 1)
        return dict(zip(ERROR_KINDS, shares.tolist(), strict=True))

    @property
    def title(self) -> str:
        """The protocol and its thresholds, in words."""
        first, *rest = self.iou_thresholds
        span = f"{first:g} to {rest[-1]:g}, {len(rest) + 1} thresholds" if rest else f"{first:g}"
        return f"protocol {self.protocol}, IoU {span}"

    def to_json(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "map": self.map,
            "per_class": self.per_class,
            "iou_thresholds": list(self.iou_thresholds),
            "images": self.images,
            **({"coco": self.coco} if self.coco else {}),
            "errors": self.errors,
            "classes": [dict(vars(entry)) for entry in self.classes],
        }
