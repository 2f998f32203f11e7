"""What was found in one image."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Aligned arrays with a row for each object, best first. An image with nothing in it has zero rows."""

    boxes: np.ndarray  # [N, 4] float32: x1, y1, x2, y2 in pixels of the upright image
    scores: np.ndarray  # [N] float32
    class_ids: np.ndarray  # [N] int64
    names: tuple[str, ...]  # of all the model's classes, indexed by class id
    width: int
    height: int
    source: str | None = None  # the path, if the image came from a file
    image: np.ndarray | None = None  # [height, width, C] uint8, if the caller asked to keep it

    def __post_init__(self) -> None:
        shapes = self.boxes.shape, self.scores.shape, self.class_ids.shape
        if shapes != ((self.scores.size, 4), (self.scores.size,), (self.scores.size,)):
            raise ValueError(f"boxes, scores and class_ids must be [N, 4], [N] and [N], not {shapes}")

    @property
    def labels(self) -> list[str]:
        """The class name of each row."""
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | list[int] | list[bool] | np.ndarray) -> "Detections":
        """The rows that a mask, a slice, a list of positions or one position selects."""
        rows = [index] if isinstance(index, int | np.integer) else index
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], class_ids=self.class_ids[rows])

    def summary(self) -> str:
        """Counts by class, such as `2 person, 1 dog`."""
        return ", ".join(f"{count} {name}" for name, count in self._counts().most_common()) or "nothing"

    def _counts(self) -> Counter[str]:
        return Counter(f"of class {label}" if label.isdecimal() else label for label in self.labels)

    def records(self) -> list[dict[str, Any]]:
        """The rows as plain values for JSON, each number with the fewest digits that give back its float32."""
        boxes, scores = (array.astype(str).astype(float).tolist() for array in (self.boxes, self.scores))
        rows = zip(boxes, scores, self.class_ids.tolist(), self.labels, strict=True)
        return [{"box": box, "score": score, "class_id": class_id, "name": name} for box, score, class_id, name in rows]

    def __repr__(self) -> str:
        return f"<Detections in {self.width} x {self.height}: {self.summary()}>"
