"""What one image was taken for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_engine.errors import printable


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """Aligned arrays with a row for each of the likeliest classes, best first."""

    scores: np.ndarray  # [N] float32
    class_ids: np.ndarray  # [N] int64
    names: tuple[str, ...]  # of all the model's classes, indexed by class id
    source: str | None = None  # the path, if the image came from a file
    image: np.ndarray | None = None  # [height, width, C] uint8, if the caller asked to keep it
    frame: int = 0  # the place in a video, from 0
    time: float | None = None  # seconds since a video's first frame; None for a still image

    @property
    def labels(self) -> list[str]:
        """The class name of each row."""
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def to_json(self) -> dict[str, Any]:
        """A dict of plain values, not text: `json.dumps` makes of it one line of `classify --json`."""
        rows = zip(self.class_ids.tolist(), self.labels, self.scores.astype(str).astype(float).tolist(), strict=True)
        classes = [{"class_id": class_id, "name": name, "score": score} for class_id, name, score in rows]
        moment = {} if self.time is None else {"frame": self.frame, "time": self.time}
        return {"source": self.source, "classes": classes} | moment

    def __str__(self) -> str:
        """A heading, and a line for each class."""
        moment = "" if self.time is None else f", frame {self.frame} at {self.time:.3f} s"
        rows = (f"  {score:6.1%}  {label}" for score, label in zip(self.scores.tolist(), self.labels, strict=True))
        return "\n".join(map(printable, (f"{self.source or 'image'}{moment}", *rows)))

    def __repr__(self) -> str:
        return f"<Classification: {', '.join(self.labels[:5])}>"
