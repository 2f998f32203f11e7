"""What an evaluation finds. Every figure is a fraction."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolo_engine.evaluation.mistakes import Mistakes

ERROR_KINDS = ("correct", "localisation", "similar", "other", "background", "duplicate", "missed")
"""The last counts objects, and the others detections."""

MAX_CONFUSION_CLASSES = 2_000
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
    conf: float | None  # a threshold that keeps just those
    errors: dict[str, int]  # ERROR_KINDS among the best-scoring detections, as many as there are objects
    curve: list[float] = field(repr=False)  # the highest precision at or past each of RECALL_STEPS


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    iou_thresholds: tuple[float, ...]
    images: int
    classes: tuple[ClassScore, ...] = field(repr=False)  # by class id
    conf: float | None  # the threshold of the best mean F1; None if nothing was hit
    mistakes: Mistakes = field(repr=False, compare=False)  # at `conf`, or else at the default of `detect`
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
        """Each kind's share of a class's best detections, and the share of its objects missed, as means of classes."""
        counts = np.array([[entry.errors[kind] for kind in ERROR_KINDS[:-1]] for entry in self.classes])
        counts = counts[counts.any(1)]
        shares = (counts / counts.sum(1, keepdims=True)).sum(0) / max(len(counts), 1)
        missed = np.mean([entry.errors["missed"] / entry.objects for entry in self.classes if entry.objects])
        return dict(zip(ERROR_KINDS, [*shares.tolist(), float(missed)], strict=True))

    @property
    def confusion(self) -> np.ndarray:
        """[C + 1, C + 1] counts at `conf`. Rows are true classes and columns found ones, with background last."""
        counts = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        np.add.at(counts, self.mistakes.confusions(len(self.classes)), 1)
        return counts

    @property
    def title(self) -> str:
        """The protocol and its thresholds, in words."""
        first, *rest = self.iou_thresholds
        span = f"{first:g} to {rest[-1]:g}, {len(rest) + 1} thresholds" if rest else f"{first:g}"
        return f"protocol {self.protocol}, IoU {span}"

    def to_json(self) -> dict[str, Any]:
        """A dict that `json.dumps` takes."""
        return {
            "protocol": self.protocol,
            "map": self.map,
            "per_class": self.per_class,
            "iou_thresholds": list(self.iou_thresholds),
            "images": self.images,
            **({"coco": self.coco} if self.coco else {}),
            "conf": self.conf,
            "errors": self.errors,
            "confusion": self.confusion.tolist() if len(self.classes) <= MAX_CONFUSION_CLASSES else None,
            "classes": [dict(vars(entry)) for entry in self.classes],
        }
