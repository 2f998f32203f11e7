"""YOLOv1's loss: equation 3 of "You Only Look Once" (Redmon, Divvala, Girshick and Farhadi, 2016)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from yolo_engine.ops.types import Head, Size
from yolo_engine.training.losses.matching import Parts, TrueBoxes, claims, iou, squared_error

RANDOM_CHOICE_IMAGES = 64_000


@dataclass(frozen=True)
class DetectionLoss:
    """The loss of a [detection] head, halved as in Darknet. Fields after `head` are the section's keys."""

    head: Head
    coord_scale: float = 1.0  # the paper's lambda_coord, 5
    noobject_scale: float = 1.0  # the paper's lambda_noobj, 0.5
    object_scale: float = 1.0
    class_scale: float = 1.0
    rescore: bool = False  # the confidence target is the IoU, not 1
    forced: bool = False  # small objects go to box 1, the others to box 0
    random: bool = False  # early in training, any box may be made responsible

    def __call__(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> Parts:
        centres, sizes, objects, background, classes = self.terms(raw, truths, size, seen).values()
        return {"box": centres + sizes, "object": objects + background, "class": classes}

    def terms(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> dict[str, Tensor]:
        """The equation's five lines."""
        p, confidence, boxes = self._blocks(raw)

        # i: the cells that hold an object. j: the box of each such cell that is responsible for it.
        i, true_xy, true_wh, rows = self._one_truth_per_cell(truths)
        j, overlap = self._responsible(boxes[i].detach(), true_xy, true_wh, seen)
        no_object = torch.ones_like(confidence)
        no_object[i, j] = 0

        centres = squared_error(boxes[i, j, :2], true_xy)
        sizes = squared_error(boxes[i, j, 2:], true_wh.sqrt() if self.head.sqrt else true_wh)
        objects = squared_error(confidence[i, j], overlap if self.rescore else 1.0)
        background = squared_error(confidence, 0.0, no_object)
        return {
            "centres": self.coord_scale * centres,
            "sizes": self.coord_scale * sizes,
            "objects": self.object_scale * objects,
            "background": self.noobject_scale * background,
            "classes": self.class_scale * self._class_error(p[i], truths.class_ids[rows]),
        }

    def responsible(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> tuple[Tensor, Tensor]:
        i, true_xy, true_wh, rows = self._one_truth_per_cell(truths)
        return i * self.head.num + self._responsible(self._blocks(raw)[2][i], true_xy, true_wh, seen)[0], rows

    def _blocks(self, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`raw` holds three blocks for each image: classes [S^2, C], confidences [S^2, B] and boxes [S^2, B, 4]."""
        side, num, classes = self.head.side, self.head.num, self.head.classes
        blocks = raw.flatten(1).split([side**2 * classes, side**2 * num, side**2 * num * 4], 1)
        return blocks[0].reshape(-1, classes), blocks[1].reshape(-1, num), blocks[2].reshape(-1, num, 4)

    def _one_truth_per_cell(self, truths: TrueBoxes) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The first truth of each cell: the cell's number in the batch, the offset within it, the size, its row."""
        side = self.head.side
        cells, offsets = truths.cells(truths.boxes.new_tensor([side, side]))
        numbers = (truths.images * side + cells[:, 1]) * side + cells[:, 0]
        _, first, _ = claims(numbers)
        return numbers[first], offsets[first], truths.boxes[first, 2:], first

    def _responsible(self, boxes: Tensor, true_xy: Tensor, true_wh: Tensor, seen: int) -> tuple[Tensor, Tensor]:
        """Which of each cell's boxes [N, B, 4] has the best IoU (if none overlaps, the nearest), and that IoU."""
        sizes = boxes[..., 2:].square() if self.head.sqrt else boxes[..., 2:]
        boxes = torch.cat([boxes[..., :2] / self.head.side, sizes], -1)
        truth = torch.cat([true_xy / self.head.side, true_wh], -1)[:, None]
        overlap = iou(boxes, truth)[..., 0]
        choice = torch.where(overlap.amax(1) > 0, overlap.argmax(1), (boxes - truth).square().sum(-1).argmin(1))
        if self.forced:
            choice = (true_wh.prod(1) < 0.1).long().clamp(max=self.head.num - 1)
        if self.random and seen < RANDOM_CHOICE_IMAGES:
            choice = torch.randint_like(choice, self.head.num)
        return choice, overlap.gather(1, choice[:, None])[:, 0]

    def _class_error(self, p: Tensor, true_class: Tensor) -> Tensor:
        if self.head.softmax:  # Darknet hands `onehot - softmax` straight back, which is cross-entropy's gradient
            return functional.cross_entropy(p, true_class, reduction="sum")
        return squared_error(p, functional.one_hot(true_class, self.head.classes))
