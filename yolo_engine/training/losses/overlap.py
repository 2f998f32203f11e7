"""The IoU family as AlexeyAB's Darknet computes it, for pairs of boxes given as centres and sizes."""

import math

import torch
from torch import Tensor

from yolo_engine.training.losses.matching import centred, iou

KINDS = ("iou", "giou", "diou", "ciou")


def shape_overlap(sizes: Tensor, anchors: Tensor, kind: str) -> Tensor:
    """[N, 2] x [A, 2] sizes on one centre -> [N, A]. With no distance between the centres, DIoU is IoU."""
    overlap = iou(centred(sizes), centred(anchors))
    sizes = sizes[:, None]
    if kind == "giou":
        union = (sizes.prod(-1) + anchors.prod(-1)) / (1 + overlap)
        return overlap - 1 + union / torch.maximum(sizes, anchors).prod(-1)
    if kind == "ciou":
        gap, weight = _aspect_gap(anchors, sizes, overlap)
        return overlap - weight * (2 * gap / math.pi) ** 2
    return overlap


def overlap_ascent(boxes: Tensor, truths: Tensor, kind: str) -> Tensor:
    """[N, 4] x [N, 4] -> [N, 4]: how Darknet moves each box's x, y, width and height to raise its overlap.

    This follows `dx_box_iou`, on which every published recipe was tuned, and is not the true derivative: the size
    terms are doubled, the intersection is not clamped at 0, and the DIoU and CIoU terms have forms of their own.
    Boxes with no area may give NaN.
    """
    size, true_size = boxes[:, 2:], truths[:, 2:]
    low, high = boxes[:, :2] - size / 2, boxes[:, :2] + size / 2
    true_low, true_high = truths[:, :2] - true_size / 2, truths[:, :2] + true_size / 2
    inner = torch.minimum(high, true_high) - torch.maximum(low, true_low)
    outer = torch.maximum(high, true_high) - torch.minimum(low, true_low)
    intersection = _area(inner)
    union = _area(size) + _area(true_size) - intersection

    # Rates of change as an edge moves outward: [2 (low edge, high edge), N, 2 (x, y)].
    inside = torch.stack([low > true_low, high < true_high]).to(boxes.dtype)
    outside = torch.stack([low < true_low, high > true_high]).to(boxes.dtype)
    d_intersection = inside * inner.flip(-1)
    d_union = size.flip(-1) - d_intersection
    edges = torch.where(union > 0, (union * d_intersection - intersection * d_union) / union**2, 0)
    if kind != "iou":
        edges = torch.where((inner > 0).all(-1, keepdim=True), edges, 0)
    if kind == "giou":
        edges += (_area(outer) * d_union - union * outside * outer.flip(-1)) / _area(outer) ** 2
    d_centre, d_size = edges[1] - edges[0], edges[1] + edges[0]

    if kind in ("diou", "ciou"):
        offset = truths[:, :2] - boxes[:, :2]
        diagonal = outer.square().sum(-1, keepdim=True)
        spread = outer * offset.square().sum(-1, keepdim=True) / diagonal**2
        d_centre += 2 * offset / diagonal - 2 * spread * (outside[1] - outside[0])
        d_size += spread * (outside[1] + outside[0])
    if kind == "ciou":
        gap, weight = _aspect_gap(size, true_size, (intersection / union)[:, 0])
        d_size += (8 / math.pi**2 * weight * gap)[:, None] * torch.stack([size[:, 1], -size[:, 0]], -1)
    return torch.cat([d_centre, d_size], -1)


def _area(sizes: Tensor) -> Tensor:
    return sizes.prod(-1, keepdim=True)


def _aspect_gap(size: Tensor, true_size: Tensor, overlap: Tensor) -> tuple[Tensor, Tensor]:
    """The angle between two boxes' diagonals, and the weight (alpha) that CIoU gives it."""
    gap = torch.atan2(*true_size.unbind(-1)) - torch.atan2(*size.unbind(-1))
    penalty = (2 * gap / math.pi) ** 2
    return gap, penalty / (1 - overlap + penalty + 1e-6)
