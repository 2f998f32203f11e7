"""The values that the kernels and their references take and give."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from yolo_engine.errors import InputError

MAX_SLOTS = 32
"""The most boxes that one head may predict in a cell."""

MAX_CLASSES, MAX_CELLS = 2**20, 2**15
"""The most classes of a head, and cells along each side of its grid. `Head::accepts` in csrc holds all three."""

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

    @cached_property
    def channels(self) -> int:
        """Channels of the raw input. For [detection], all of its values."""
        if self.kind == "detection":
            return self.side**2 * (self.classes + 5 * self.num)
        return self.slots * (self.classes + (9 if self.kind == "gaussian" else 5))

    @cached_property
    def packed(self) -> bytes:
        """The bytes of `struct Head` in csrc/common/decode.h."""
        if not 1 <= self.slots <= MAX_SLOTS:
            raise InputError(f"a head predicts 1 to {MAX_SLOTS} boxes in a cell, not {self.slots}")
        if not (1 <= self.classes <= MAX_CLASSES and 1 <= self.side <= MAX_CELLS):
            raise InputError(f"a head has 1 to {MAX_CLASSES:,} classes and 1 to {MAX_CELLS:,} cells a side: {self}")
        kinds, shifts = (
            ("detection", "region", "yolo", "gaussian"),
            {"center": 0, "left_top": 0.5, "right_bottom": -0.5},
        )
        if self.kind not in kinds or self.point not in shifts or any(len(anchor) != 2 for anchor in self.anchors):
            raise InputError(
                f"a head needs a kind from {kinds}, a point from {(*shifts,)} and pairs as anchors: {self}"
            )
        kind = kinds.index(self.kind)
        modern, new_coords = kind >= 2, self.kind == "yolo" and self.new_coords
        scoring = (0 if new_coords else 1) if modern else (2 if self.softmax else 0)
        to_centre = shifts[self.point] if kind == 3 else 0.0
        anchors = [length for anchor in self.anchors[: self.slots] for length in anchor]
        counts = (kind, scoring, self.classes, self.slots, self.side, new_coords, self.sqrt)
        lengths = (self.scale_x_y if modern else 1.0, to_centre, *anchors, *[0.0] * (2 * MAX_SLOTS - len(anchors)))
        return struct.pack(f"7i{len(lengths)}f", *counts, *lengths)


class Rules(NamedTuple):
    """The options of `ops.postprocess`, in the kernel's order and form."""

    letterbox: bool
    conf: float
    iou: float
    beta: float
    agnostic: bool
    limit: int
    best_class: bool
    best_in_cell: bool
    clip: bool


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
