"""What was found in one frame of a video, with the identity of each object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_engine.inference.detections import Detections

if TYPE_CHECKING:
    import supervision
    from PIL.Image import Image

    from yolo_engine.media.images import ImageSource


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tracks(Detections):
    track_ids: np.ndarray  # [N] int64, from 1 in each video
    lines: Sequence[Sequence[float]] = ()  # x1, y1, x2, y2 of each counting line, in pixels
    crossings: Sequence[tuple[int, str, int, int]] = ()  # line, direction, class id, and the count up to this frame

    _columns = (*Detections._columns, "track_ids")

    @property
    def counts(self) -> list[dict[str, Any]]:
        """For each line, its crossings so far: `{"line": [x1, y1, x2, y2], "up": {"car": 2}, "down": {}}`."""
        counts: list[dict[str, Any]] = [
            {"line": list(line)} | {direction: {} for direction in directions(line)} for line in self.lines
        ]
        for line, direction, class_id, count in self.crossings:
            by_name, name = counts[line][direction], self.names[class_id]
            by_name[name] = by_name.get(name, 0) + count
        return counts

    def records(self) -> list[dict[str, Any]]:
        rows = zip(super().records(), self.track_ids.tolist(), strict=True)
        return [record | {"track_id": track_id} for record, track_id in rows]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | ({"counts": self.counts} if self.lines else {})

    def to_supervision(self) -> supervision.Detections:
        converted = super().to_supervision()
        converted.tracker_id = self.track_ids.copy()
        return converted

    def draw(self, image: ImageSource | None = None, *, hide_labels: bool = False, hide_scores: bool = False) -> Image:
        """Each object has a colour of its own, and each line shows its counts."""
        from yolo_engine.media.drawing import draw_line

        picture = super().draw(image, hide_labels=hide_labels, hide_scores=hide_scores)
        scale = np.tile([picture.width / self.width, picture.height / self.height], 2)
        for line, count in zip(self.lines, self.counts, strict=True):
            totals = (f"{direction} {sum(count[direction].values())}" for direction in directions(line))
            draw_line(picture, scale * line, ", ".join(totals))
        return picture

    def _captions(self) -> tuple[list[str], np.ndarray]:
        rows = zip(self.labels, self.track_ids.tolist(), strict=True)
        return [f"#{track_id} {label}" for label, track_id in rows], self.track_ids


def directions(line: Sequence[float]) -> tuple[str, str]:
    """The two ways across a line as the viewer sees them, the one towards lower coordinates first."""
    x1, y1, x2, y2 = line
    return ("up", "down") if abs(x2 - x1) >= abs(y2 - y1) else ("left", "right")
