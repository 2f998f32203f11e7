"""The values that the kernels and their references take and give."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Array = Any
"""A NumPy array or a torch tensor. Results come back in the kind, and on the device, that went in."""

Size = tuple[int, int]
"""Width and height, in pixels."""


@dataclass(frozen=True)
class Head:
    """How to read boxes from one head's raw input.

    kind        raw input                     anchors
    detection   [B, side^2 * (C + 5 A), ...]  none; give `side` and `num`
    region      [B, A * (5 + C), H, W]        grid cells
    yolo        [B, A * (5 + C), H, W]        input pixels
    gaussian    [B, A * (9 + C), H, W]        input pixels
    """

    kind: Literal["detection", "region", "yolo", "gaussian"]
    classes: int
    anchors: tuple[tuple[float, float], ...] = ()  # one for each box of a cell: a mask is already applied
    softmax: bool = False  # detection, region: the class values pass through a softmax
    scale_x_y: float = 1.0  # yolo, gaussian
    new_coords: bool = False  # yolo: the input has already been through a logistic
    point: Literal["center", "left_top", "right_bottom"] = "center"  # gaussian: what x and y locate
    side: int = 7  # detection: cells along each edge
    num: int = 1  # detection: boxes in a cell
    sqrt: bool = False  # detection: the network gives the roots of width and height

    @property
    def slots(self) -> int:
        """Boxes in one cell."""
        return self.num if self.kind == "detection" else len(self.anchors)


class BoxBatch(NamedTuple):
    """Boxes for each image of a batch, padded to one length. Rows from `counts[i]` on hold no meaning."""

    boxes: Array  # [B, K, 4] float32 corners
    scores: Array  # [B, K] float32
    class_ids: Array  # [B, K] int64
    counts: Array  # [B] int64

    def image(self, index: int) -> tuple[Array, Array, Array]:
        """One image's boxes, scores and class ids, with no padding. On a GPU this waits for the device."""
        count = int(self.counts[index])
        return self.boxes[index, :count], self.scores[index, :count], self.class_ids[index, :count]
