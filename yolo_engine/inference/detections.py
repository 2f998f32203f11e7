"""What was found in one image."""

from collections import Counter
from dataclasses import dataclass, replace
from io import BytesIO
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from yolo_engine.errors import InputError, printable, require_extra

if TYPE_CHECKING:
    import supervision
    from PIL.Image import Image

    from yolo_engine.media.images import ImageSource

_NOTEBOOK_SIDE = 1024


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
    frame: int = 0  # the place in a video, from 0
    time: float | None = None  # seconds since a video's first frame; None for a still image

    _columns: ClassVar[tuple[str, ...]] = "boxes", "scores", "class_ids"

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

    def __getitem__(self, index: int | slice | str | list[int] | list[bool] | np.ndarray) -> Detections:
        """The rows that a mask, a slice, a list of positions, one position or a class name selects."""
        if isinstance(index, bool):  # `found.labels == "dog"`, which would silently select nothing
            raise TypeError("the index is one bool, not a mask; to choose a class by name, write found['dog']")
        if isinstance(index, str):
            if index not in self.names:
                raise InputError(f"the model has no class named {index!r}")
            index = [label == index for label in self.labels]
        rows = [index] if isinstance(index, int | np.integer) else index
        return replace(self, **{column: getattr(self, column)[rows] for column in self._columns})

    def clipped(self) -> Detections:
        """With the boxes cut to the image."""
        return replace(self, boxes=self.boxes.clip(0, np.array([self.width, self.height] * 2, self.boxes.dtype)))

    def summary(self) -> str:
        """Counts by class, such as `2 person, 1 dog`."""
        counts = Counter(f"of class {label}" if label.isdecimal() else label for label in self.labels)
        return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"

    def records(self) -> list[dict[str, Any]]:
        """The rows as plain values for JSON, each number with the fewest digits that give back its float32."""
        boxes, scores = (array.astype(str).astype(float).tolist() for array in (self.boxes, self.scores))
        rows = zip(boxes, scores, self.class_ids.tolist(), self.labels, strict=True)
        return [{"box": box, "score": score, "class_id": class_id, "name": name} for box, score, class_id, name in rows]

    def to_json(self) -> dict[str, Any]:
        """A dict of plain values, not text: `json.dumps` makes of it one line of `detect --json`."""
        place = {"source": self.source, "frame": self.frame} | ({} if self.time is None else {"time": self.time})
        return place | {"width": self.width, "height": self.height, "detections": self.records()}

    def to_supervision(self) -> supervision.Detections:
        """A copy for the annotators, zones and metrics of the `supervision` library."""
        require_extra("to_supervision", "supervision", "supervision")
        import supervision

        return supervision.Detections(
            self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            data={"class_name": np.array(self.labels, str)},
        )

    def pixels(self) -> np.ndarray:
        """The image in RGB: `image` if it was kept, and otherwise read again from its file."""
        from yolo_engine.media.images import read_image

        if self.image is not None and self.image.shape[2] == 3:
            return self.image
        if self.source is not None and self.time is None:  # also gives back the colours that a grey network lost
            return read_image(self.source)
        if self.image is None:
            raise InputError("these detections did not keep their image; pass it in, or ask for keep_images=True")
        return read_image(self.image)

    def draw(self, image: ImageSource | None = None, *, hide_labels: bool = False, hide_scores: bool = False) -> Image:
        """A PIL picture of the boxes on `image`, by default their own. They are scaled to it if its size differs."""
        from yolo_engine.media.drawing import draw_boxes
        from yolo_engine.media.images import read_image

        pixels = self.pixels() if image is None else read_image(image)
        scale = np.tile([pixels.shape[1] / self.width, pixels.shape[0] / self.height], 2)
        rows = self.boxes * scale, *self._captions(), self.scores
        return draw_boxes(pixels, *rows, hide_labels=hide_labels, hide_scores=hide_scores)

    def _captions(self) -> tuple[list[str], np.ndarray]:
        """What people are shown for each row, and the number that chooses its colour."""
        return self.labels, self.class_ids

    def _repr_jpeg_(self) -> bytes:
        """What a notebook shows: the boxes on their image or, if that is gone, on grey."""
        from PIL import Image

        shrink = min(1, _NOTEBOOK_SIDE / max(self.width, self.height))
        size = max(1, round(self.width * shrink)), max(1, round(self.height * shrink))
        try:
            background = Image.fromarray(self.pixels()).resize(size, reducing_gap=2)
        except InputError:
            background = Image.new("RGB", size, "dimgray")
        self.draw(background).save(file := BytesIO(), "JPEG", quality=90)
        return file.getvalue()

    def __str__(self) -> str:
        """A heading, and a line for each object."""
        moment = "" if self.time is None else f", frame {self.frame} at {self.time:.3f} s"
        lines = [f"{self.source or 'image'}{moment} ({self.width} x {self.height}): {self.summary()}"]
        digits = max(4, len(str(max(self.width, self.height))))
        for label, score, box in zip(self._captions()[0], self.scores.tolist(), self.boxes.tolist(), strict=True):
            lines.append(f"  {score:6.1%}  [{', '.join(f'{corner:{digits}.0f}' for corner in box)}]  {label}")
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Detections in {self.width} x {self.height}: {self.summary()}>"
