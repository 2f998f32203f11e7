"""The loss of YOLOv3 to v7, as AlexeyAB's Darknet computes it.

Darknet has no loss function: it writes down a delta, the direction in which each of a head's inputs should move, and
several of these deltas are the gradient of nothing. So each part here has Darknet's delta as its negative gradient,
and a conventional measure of the same error as its value.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from yolo_engine.ops.types import Head, Size
from yolo_engine.training.losses import matching
from yolo_engine.training.losses.matching import Parts, TrueBoxes
from yolo_engine.training.losses.overlap import overlap_ascent, shape_overlap

CLASS_EVIDENCE = 0.25  # a slot escapes being background only if one of its classes exceeds this


class Positives(NamedTuple):
    """Pairs of a slot and a truth that it must learn, in Darknet's order. A slot may be in several pairs."""

    slots: Tensor  # [P] numbers among the flattened slots
    truths: TrueBoxes  # [P]
    raw: Tensor  # [P, E] the slot's entries
    boxes: Tensor  # [P, 4] its decoded box
    residuals: Tensor  # [P, 4] target minus value, for the offsets in the cell and the raw sizes
    weights: Tensor  # [P] the multiplier of the truth's class


@dataclass(frozen=True)
class YoloLoss:
    """The loss of a [yolo] head. Fields after `mask` are the section's keys."""

    head: Head
    anchors: tuple[tuple[float, float], ...]  # of the whole network, in input pixels
    mask: tuple[int, ...]  # those of them that this head holds
    ignore_thresh: float = 0.5
    truth_thresh: float = 1.0
    iou_thresh: float = 1.0
    iou_thresh_kind: str = "iou"
    iou_loss: str = "mse"
    iou_normalizer: float = 0.75
    obj_normalizer: float = 1.0
    cls_normalizer: float = 1.0
    delta_normalizer: float = 1.0
    max_delta: float = math.inf
    label_smooth_eps: float = 0.0
    objectness_smooth: bool = False
    focal_loss: bool = False
    counters_per_class: tuple[float, ...] = ()

    def __call__(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> Parts:
        """`raw` is [B, A * (5 + C), H, W], from an input of `size` pixels."""
        slots = matching.by_slot(raw, self.head.slots)
        rows, objectness = slots.flatten(0, -2), -self.head.classes - 1
        with torch.no_grad():
            boxes = self._decode(slots, size)
            overlap, nearest = (best.flatten() for best in matching.best_truths(boxes, truths))
            pairs = self._positives(slots, boxes, truths, size, overlap, nearest)
            group, first, last = matching.claims(pairs.slots)
            taken = pairs.slots[first]

            keeper = first if self.objectness_smooth else last
            object_delta = self._object_delta(rows, overlap, taken, pairs.weights[keeper])
            class_delta = self._class_delta(pairs, group, first)
            pair_delta, box_error = self._box_delta(pairs)
            box_delta = torch.zeros_like(pair_delta[first]).index_add_(0, group, pair_delta)
            if self._averages_boxes:
                sharers = (class_delta > 0).sum(1).clamp(min=1)
                box_delta /= torch.where(object_delta[taken] != 0, sharers, 1)[:, None]

        positive = rows[taken]
        return {
            "box": self._part(box_error, positive[:, :objectness], box_delta),
            "object": self._part(object_delta.square().sum(), rows[:, objectness], object_delta),
            "class": self._part(class_delta.square().sum(), positive[:, objectness + 1 :], class_delta),
        }

    def responsible(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> tuple[Tensor, Tensor]:
        return self._assign(matching.by_slot(raw, self.head.slots), truths, size)

    @property
    def _averages_boxes(self) -> bool:
        return self.iou_thresh < 1

    def _part(self, value: Tensor, inputs: Tensor, delta: Tensor) -> Tensor:
        """A scalar equal to `value`, whose gradient at `inputs` is minus the normalised `delta`."""
        return value - self.delta_normalizer * (delta * (inputs - inputs.detach())).sum()

    def _probability(self, raw: Tensor) -> Tensor:
        return raw if self.head.new_coords else raw.sigmoid()

    def _coordinates(self, raw: Tensor) -> Tensor:
        """The entries tx, ty, tw and th of slots [..., E]."""
        return raw[..., :4]

    def _offsets(self, coordinates: Tensor) -> Tensor:
        return (self._probability(coordinates[..., :2]) - 0.5) * self.head.scale_x_y + 0.5

    def _stretch(self, coordinates: Tensor) -> Tensor:
        """A box's size over its anchor's."""
        sizes = coordinates[..., 2:]
        return 4 * sizes.square() if self.head.new_coords else sizes.clamp(max=matching.MAX_LOG_SIZE).exp()

    def _decode(self, slots: Tensor, size: Size) -> Tensor:
        """[B, H, W, A, E] -> [B, H, W, A, 4] centres and sizes, as fractions."""
        coordinates = self._coordinates(slots)
        centres = (matching.cell_origins(slots) + self._offsets(coordinates)) / matching.grid(slots)
        anchors = slots.new_tensor(self.head.anchors) / slots.new_tensor(size)
        return torch.cat([centres, anchors * self._stretch(coordinates)], -1)

    def _assign(self, slots: Tensor, truths: TrueBoxes, size: Size) -> tuple[Tensor, Tensor]:
        """Slots, and the rows of their truths: each truth's best anchor of all, and any above `iou_thresh`."""
        sizes, anchors = truths.boxes[:, 2:], slots.new_tensor(self.anchors) / slots.new_tensor(size)
        chosen = functional.one_hot(shape_overlap(sizes, anchors, "iou").argmax(1), len(anchors)).bool()
        if self.iou_thresh < 1:
            chosen |= shape_overlap(sizes, anchors, self.iou_thresh_kind) > self.iou_thresh
        rows, anchor = chosen[:, list(self.mask)].nonzero(as_tuple=True)
        cells, _ = truths.cells(matching.grid(slots))
        return matching.slot_numbers(slots, truths.images[rows], cells[rows], anchor), rows

    def _positives(
        self, slots: Tensor, boxes: Tensor, truths: TrueBoxes, size: Size, overlap: Tensor, nearest: Tensor
    ) -> Positives:
        numbers, rows = self._assign(slots, truths, size)
        if self.truth_thresh < 1:
            close = (overlap > max(self.truth_thresh, 0)).nonzero()[:, 0]
            numbers, rows = torch.cat([close, numbers]), torch.cat([nearest[close], rows])
        truths, raw = truths.select(rows), slots.flatten(0, -2)[numbers]

        _, height, width, count, _ = slots.shape
        cells = torch.stack([numbers // count % width, numbers // (count * width) % height], 1)
        stretch = truths.boxes[:, 2:] * raw.new_tensor(size) / raw.new_tensor(self.head.anchors)[numbers % count]
        coordinates = self._coordinates(raw)
        offset_error = truths.boxes[:, :2] * matching.grid(slots) - cells - self._offsets(coordinates)
        size_error = (stretch.sqrt() / 2 if self.head.new_coords else stretch.log()) - coordinates[:, 2:]

        counts = raw.new_tensor(self.counters_per_class or [1] * self.head.classes).clamp(min=1)
        weights = (counts.max() / counts).clamp(max=self.max_delta if self.counters_per_class else 1)
        residuals = torch.cat([offset_error, size_error], 1)
        return Positives(numbers, truths, raw, boxes.flatten(0, -2)[numbers], residuals, weights[truths.class_ids])

    def _object_delta(self, rows: Tensor, overlap: Tensor, taken: Tensor, weights: Tensor) -> Tensor:
        """For every slot. Background is pulled to 0 and positives to 1; boxes close to a truth are left alone."""
        objectness = self._probability(rows[:, -self.head.classes - 1])
        close = (overlap > self.ignore_thresh).nonzero()[:, 0]
        close = close[self._probability(rows[close, -self.head.classes :].amax(1)) > CLASS_EVIDENCE]
        delta = -objectness
        delta[close] = overlap[close] - objectness[close] if self.objectness_smooth else 0
        positive = weights * (1 - objectness[taken])
        delta[taken] = torch.where(delta[taken] == 0, positive, delta[taken]) if self.objectness_smooth else positive
        return self.obj_normalizer * delta

    def _class_delta(self, pairs: Positives, group: Tensor, first: Tensor) -> Tensor:
        """[G, C] for the slots taken. A slot's first truth writes every class, and later ones only their own."""
        p, class_ids = self._probability(pairs.raw[:, -self.head.classes :]), pairs.truths.class_ids
        onehot = functional.one_hot(class_ids, self.head.classes)
        plain = onehot * (1 - self.label_smooth_eps) + self.label_smooth_eps / 2 - p
        if self.focal_loss:
            q = p.gather(1, class_ids[:, None]) + 1e-15
            whole = (1 - q) * (1 - q - 2 * q * q.log()) / 2 * (onehot - p)
        elif self.counters_per_class:
            whole = torch.where(onehot.bool(), plain * pairs.weights[:, None] * self.cls_normalizer, plain)
        else:
            whole = plain
        delta = whole[first]
        later = torch.ones_like(group).index_fill(0, first, 0).nonzero()[:, 0]
        delta[group[later], class_ids[later]] = plain[later, class_ids[later]] * pairs.weights[later]
        return delta

    def _box_delta(self, pairs: Positives) -> tuple[Tensor, Tensor]:
        """Each pair's delta for the entries before objectness, and the error to report for them all."""
        scale = self.iou_normalizer * pairs.weights[:, None]
        if self.iou_loss == "mse":
            delta = scale * pairs.truths.small_box_weight() * pairs.residuals
            return delta, (delta * pairs.residuals).sum()
        ascent = overlap_ascent(pairs.boxes, pairs.truths.boxes, self.iou_loss)
        if not self.head.new_coords:
            ascent[:, 2:] *= self._stretch(self._coordinates(pairs.raw))
        delta = (scale * ascent).nan_to_num(0, 0, 0).clamp(-self.max_delta, self.max_delta)
        return delta, (scale[:, 0] * (1 - matching.paired_iou(pairs.boxes, pairs.truths.boxes))).sum()
