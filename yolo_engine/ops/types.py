"""The values that the kernels and their references take and give."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from yolo_engine.errors import InputError
from yolo_engine.ops.trees import Tree

MAX_SLOTS = 32
"""The most boxes that one head may predict in a cell."""

MAX_CLASSES, MAX_CELLS = 2**20, 2**15
"""The most classes of a head, and cells along each side of its grid. `Head::accepts` in csrc holds all three."""

Array = Any
"""A NumPy array or a torch tensor. Results come back in the kind, and on the device, that went in."""

Size = tuple[int, int]
"""Width and height, in pixels."""


Scoring = Literal["raw", "logistic", "softmax", "tree"]
"""What a head's class values go through before they are multiplied by objectness."""


class _Kind(NamedTuple):
    """How one kind of head differs from [yolo], and which of `Head`'s optional fields it reads."""

    fields: tuple[str, ...]
    flat: bool = False
    anchors_in_cells: bool = False
    box_values: int = 4
    scoring: Scoring = "logistic"


KINDS = {  # in the order of `Head::Kind` in csrc/common/decode.h
    "detection": _Kind(("softmax",), flat=True, scoring="raw"),
    "region": _Kind(("softmax", "tree"), anchors_in_cells=True, scoring="raw"),
    "yolo": _Kind(("scale_x_y", "new_coords")),
    "gaussian": _Kind(("scale_x_y", "point"), box_values=8),
}
POINTS = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
"""The points that a head may predict, and the way from each to the centre, in box sizes."""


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
    softmax: bool = False  # detection, region: the class values go through a softmax
    scale_x_y: float = 1.0  # yolo, gaussian
    new_coords: bool = False  # yolo: the input has already been through a logistic
    point: Literal["center", "left_top", "right_bottom"] = "center"  # gaussian: what x and y locate
    side: int = 7  # detection: cells along each edge
    num: int = 1  # detection: boxes in a cell
    sqrt: bool = False  # detection: the network gives the roots of width and height
    # A box under a tree has one class: the last whose absolute probability exceeds 0.5, which is then its score.
    tree: Tree | None = None  # region
    hier: float | None = None  # tree: take pjreddie's descent instead, with this threshold, and score objectness
    nodes: tuple[int, ...] = ()  # tree: or a map, whose class i scores objectness times the probability of nodes[i]

    @property
    def flat(self) -> bool:
        """Whether the input is YOLOv1's one vector for the image, with no anchors and a grid of a fixed size."""
        return KINDS[self.kind].flat

    @property
    def anchors_in_cells(self) -> bool:
        """Whether anchors are measured in grid cells, as against input pixels."""
        return KINDS[self.kind].anchors_in_cells

    @property
    def box_values(self) -> int:
        """Values before a box's objectness: x, y, width and height, or 8 if a spread follows each."""
        return KINDS[self.kind].box_values

    @property
    def activated(self) -> bool:
        """Whether the input has already been through a logistic, and its sizes are squared, not exponentiated."""
        return self.new_coords and self._reads("new_coords")

    @property
    def scoring(self) -> Scoring:
        if self.tree and self._reads("tree"):
            return "tree"
        if self.softmax and self._reads("softmax"):
            return "softmax"
        return "raw" if self.activated else KINDS[self.kind].scoring

    @property
    def stretch(self) -> float:
        """The factor on a centre's offset from the middle of its cell."""
        return self.scale_x_y if self._reads("scale_x_y") else 1.0

    @property
    def to_centre(self) -> float:
        """From the predicted point to the centre, in box sizes."""
        return POINTS[self.point] if self._reads("point") else 0.0

    @property
    def slots(self) -> int:
        """Boxes in one cell."""
        return self.num if self.flat else len(self.anchors)

    @property
    def candidates(self) -> int:
        """The most detections that one box can give."""
        return len(self.nodes) or 1 if self.scoring == "tree" else self.classes

    @cached_property
    def channels(self) -> int:
        """Channels of the raw input. For a flat head, all of its values."""
        if self.flat:
            return self.side**2 * (self.classes + 5 * self.num)
        return self.slots * (self.box_values + 1 + self.classes)

    def grid(self, width: int, height: int) -> Size:
        """The columns and rows of cells, for a raw input of this width and height."""
        return (self.side, self.side) if self.flat else (width, height)

    def _reads(self, field: str) -> bool:
        return field in KINDS[self.kind].fields

    @cached_property
    def packed(self) -> bytes:
        """For the CPU: the head, and then its `tree_table`."""
        return self.packed_with(0) + self.tree_table

    def packed_with(self, table_address: int) -> bytes:
        """The bytes of `struct Head` in csrc/common/decode.h."""
        return self._settings + struct.pack("Q", table_address)

    @cached_property
    def tree_table(self) -> bytes:
        """The tree's nodes and then the map, or nothing."""
        if not self.tree or self.scoring != "tree":
            return b""
        fits = len(self.tree) == self.classes >= len(self.nodes) and all(0 <= n < self.classes for n in self.nodes)
        if not (fits and 0 <= (self.hier or 0) <= 1):
            raise InputError(f"a tree has a node for each class, a map lists some of them, and hier is 0 to 1: {self}")
        return self.tree.table.tobytes() + struct.pack(f"{len(self.nodes)}i", *self.nodes)

    @cached_property
    def _settings(self) -> bytes:
        if self.kind not in KINDS or self.point not in POINTS or any(len(anchor) != 2 for anchor in self.anchors):
            raise InputError(
                f"a head needs a kind from {(*KINDS,)}, a point from {(*POINTS,)} and pairs as anchors: {self}"
            )
        if not 1 <= self.slots <= MAX_SLOTS:
            raise InputError(f"a head predicts 1 to {MAX_SLOTS} boxes in a cell, not {self.slots}")
        if not (1 <= self.classes <= MAX_CLASSES and 1 <= self.side <= MAX_CELLS):
            raise InputError(f"a head has 1 to {MAX_CLASSES:,} classes and 1 to {MAX_CELLS:,} cells a side: {self}")
        kind, scoring = list(KINDS).index(self.kind), get_args(Scoring).index(self.scoring)
        anchors = [length for anchor in self.anchors[: self.slots] for length in anchor]
        counts = (kind, scoring, self.classes, self.slots, self.side, self.activated, self.sqrt)
        lengths = (self.stretch, self.to_centre, *anchors, *[0.0] * (2 * MAX_SLOTS - len(anchors)))
        tree = len(self.nodes), self.tree.last_roots if self.tree else 0, -1 if self.hier is None else self.hier
        return struct.pack(f"7i{len(lengths)}f0Q2if0Q", *counts, *lengths, *tree)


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
