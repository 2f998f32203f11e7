"""Ground truth, and the geometry that every loss uses to match it with predictions."""

from typing import NamedTuple

import torch
from torch import Tensor

from yolo_engine import ops

Parts = dict[str, Tensor]
"""A loss as the scalars "box", "object" and "class", each summed over the images of a batch."""

PARTS = ("box", "object", "class")
MAX_LOG_SIZE = 20.0  # a box e^20 times its anchor overlaps nothing, and its area is still finite


class TrueBoxes(NamedTuple):
    """The objects in a batch, grouped by image in ascending order. Where two collide, their order decides."""

    images: Tensor  # [N] int64, the place in the batch
    class_ids: Tensor  # [N] int64
    boxes: Tensor  # [N, 4] float32 centre x, centre y, width, height, as fractions of the image

    def select(self, rows: Tensor) -> TrueBoxes:
        """The objects picked by a mask or by indices."""
        return TrueBoxes(*(field[rows] for field in self))

    def small_box_weight(self) -> Tensor:
        """[N, 1], from 1 for a box that fills the image to 2 for a speck."""
        return 2 - self.boxes[:, 2:].prod(1, keepdim=True)

    def cells(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Each centre's cell as (column, row), and its offset within that cell. `grid` is (columns, rows)."""
        position = self.boxes[:, :2] * grid
        cell = position.floor().clamp(torch.zeros_like(grid), grid - 1)
        return cell.long(), position - cell


def corners(boxes: Tensor) -> Tensor:
    """[..., 4] centres and sizes as corners."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """[..., N, 4] x [..., M, 4] centres and sizes -> [..., N, M], with no gradient."""
    return ops.box_iou(corners(a.detach()), corners(b.detach()))


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """[N, 4] x [N, 4] centres and sizes -> [N]."""
    return iou(a[:, None], b[:, None]).flatten()


def centred(sizes: Tensor) -> Tensor:
    """[..., 2] sizes as boxes on one centre, so that their IoU compares shapes alone."""
    return torch.cat([torch.zeros_like(sizes), sizes], -1)


def best_truths(boxes: Tensor, truths: TrueBoxes) -> tuple[Tensor, Tensor]:
    """For boxes [B, ..., 4], the highest IoU with a truth of the same image, and that truth's row: both [B, ...].

    In an image with no truths the IoU is 0 and the row has no meaning.
    """
    counts = torch.bincount(truths.images, minlength=len(boxes))
    starts = counts.cumsum(0) - counts
    padded = boxes.new_zeros(len(boxes), max(int(counts.max()), 1), 4)
    places = torch.arange(len(truths.images), device=boxes.device) - starts[truths.images]
    padded[truths.images, places] = truths.boxes
    overlap, place = iou(boxes.flatten(1, -2), padded).max(-1)
    return overlap.view(boxes.shape[:-1]), (place + starts[:, None]).view(boxes.shape[:-1])


def by_slot(raw: Tensor, anchors: int) -> Tensor:
    """A head's input [B, A * E, H, W] as [B, H, W, A, E]. For channels-last input this copies nothing."""
    return raw.permute(0, 2, 3, 1).unflatten(-1, (anchors, -1)).contiguous()


def slot_numbers(slots: Tensor, images: Tensor, cells: Tensor, anchors: Tensor | int) -> Tensor:
    """Where each (image, (column, row), anchor) lies among the flattened slots of [B, H, W, A, E]."""
    _, height, width, count, _ = slots.shape
    return ((images * height + cells[:, 1]) * width + cells[:, 0]) * count + anchors


def grid(slots: Tensor) -> Tensor:
    """The (columns, rows) of [B, H, W, A, E]."""
    return slots.new_tensor([slots.shape[2], slots.shape[1]])


def cell_origins(slots: Tensor) -> Tensor:
    """The (column, row) of every cell of [B, H, W, A, E], as [H, W, 1, 2]."""
    rows, columns = (torch.arange(length, device=slots.device) for length in slots.shape[1:3])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]


def claims(slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Group claims [N] on numbered slots.

    Returns each claim's group [N], and the first claim [G] and the last claim [G] of each group.
    """
    distinct, group = slots.unique(return_inverse=True)
    order = torch.arange(len(slots), device=slots.device)
    first, last = (distinct.scatter_reduce(0, group, order, end, include_self=False) for end in ("amin", "amax"))
    return group, first, last


def squared_error(value: Tensor, target: Tensor | float, weight: Tensor | float = 1.0) -> Tensor:
    """Half the weighted sum of squares, whose gradient is Darknet's `weight * (value - target)`."""
    return (weight * (value - target).square()).sum() / 2
