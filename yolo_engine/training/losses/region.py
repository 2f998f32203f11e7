"""YOLOv2's loss, as pjreddie's Darknet computes it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from yolo_engine.ops.types import Head, Size
from yolo_engine.training.losses import matching
from yolo_engine.training.losses.matching import Parts, TrueBoxes, squared_error

PRIOR_IMAGES = 12_800  # for this long, boxes that have no object are pulled towards their anchors
PRIOR_WEIGHT = 0.01


@dataclass(frozen=True)
class RegionLoss:
    """The loss of a [region] head. Fields after `head` are the section's keys."""

    head: Head
    coord_scale: float = 1.0
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0
    thresh: float = 0.5  # a box that overlaps a truth by more than this is not taught to be background
    bias_match: bool = False  # truths are matched with the anchors' shapes, not with the predicted ones
    rescore: bool = False  # the objectness target is the IoU, not 1

    def __call__(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> Parts:
        """`raw` is [B, A * (5 + C), H, W]. Of several truths that take one slot, the last keeps it."""
        slots = matching.by_slot(raw, self.head.slots)
        grid, anchors = matching.grid(slots), raw.new_tensor(self.head.anchors)
        xy, wh, objectness = slots[..., :2].sigmoid(), slots[..., 2:4], slots[..., 4].sigmoid().flatten()
        with torch.no_grad():
            sizes = self._sizes(slots)
            boxes = torch.cat([(matching.cell_origins(slots) + xy) / grid, sizes / grid], -1)
        background = matching.best_truths(boxes, truths)[0].flatten() <= self.thresh

        taken, rows = self._assign(slots, sizes, truths)
        truths, anchor = truths.select(rows), taken % self.head.slots
        _, offsets = truths.cells(grid)
        free = torch.ones_like(background).index_fill(0, taken, False)

        values = torch.cat([xy, wh], -1).flatten(0, -2)
        targets = torch.cat([offsets, (truths.boxes[:, 2:] * grid / anchors[anchor]).log()], 1)
        box = squared_error(values[taken], targets, self.coord_scale * truths.small_box_weight())
        if seen < PRIOR_IMAGES:
            box = box + squared_error(values, raw.new_tensor([0.5, 0.5, 0, 0]), PRIOR_WEIGHT * free[:, None])
        confidence = matching.paired_iou(boxes.flatten(0, -2)[taken], truths.boxes) if self.rescore else 1.0
        return {
            "box": box,
            "object": squared_error(objectness[taken], confidence, self.object_scale)
            + squared_error(objectness, 0.0, self.noobject_scale * (background & free)),
            "class": self.class_scale * self._class_error(slots.flatten(0, -2)[taken, 5:], truths.class_ids),
        }

    def responsible(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> tuple[Tensor, Tensor]:
        slots = matching.by_slot(raw, self.head.slots)
        return self._assign(slots, self._sizes(slots), truths)

    def _sizes(self, slots: Tensor) -> Tensor:
        """Each box's width and height, in cells."""
        return slots.new_tensor(self.head.anchors) * slots[..., 2:4].clamp(max=matching.MAX_LOG_SIZE).exp()

    def _assign(self, slots: Tensor, sizes: Tensor, truths: TrueBoxes) -> tuple[Tensor, Tensor]:
        """Slots, and the rows of their truths: the best shape in the cell of each truth's centre."""
        grid = matching.grid(slots)
        cells, _ = truths.cells(grid)
        shapes = sizes.new_tensor(self.head.anchors).expand_as(sizes) if self.bias_match else sizes
        candidates = matching.centred(shapes[truths.images, cells[:, 1], cells[:, 0]] / grid)
        anchor = matching.iou(candidates, matching.centred(truths.boxes[:, None, 2:]))[..., 0].argmax(1)
        numbers = matching.slot_numbers(slots, truths.images, cells, anchor)
        _, _, last = matching.claims(numbers)
        return numbers[last], last

    def _class_error(self, values: Tensor, class_ids: Tensor) -> Tensor:
        if self.head.softmax:
            return functional.cross_entropy(values, class_ids, reduction="sum")
        # Detection then scores the raw values, as AlexeyAB's does, so that is how they are trained.
        return squared_error(values, functional.one_hot(class_ids, self.head.classes))
