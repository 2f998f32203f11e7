"""IoU and non-maximum suppression. Boxes are corners: x1, y1, x2, y2."""

import sys

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.ops import checks, cpu
from yolo_engine.ops.dispatch import route
from yolo_engine.ops.types import Array


def box_iou(a: Array, b: Array) -> Array:
    """The IoU of every pair: [..., N, 4] and [..., M, 4] give [..., N, M]. Leading axes broadcast.

    The result is float64 if either input is, and otherwise float32. A pair with no union, an inverted box and a
    non-finite box all give 0. There is no gradient, so a tensor that wants one is refused.
    """
    if any(getattr(boxes, "requires_grad", False) for boxes in (a, b)) and sys.modules["torch"].is_grad_enabled():
        raise InputError("box_iou has no gradient; detach the boxes, or call it under torch.no_grad()")
    return route(a).box_iou(a, b)


def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    diou_beta: float | None = None,
    max_detections: int | None = None,
) -> Array:
    """The int64 indices of the boxes [N, 4] that survive, best score first.

    A box is dropped when its overlap with a better one that was kept is strictly above `iou_threshold`. Equal scores
    keep their input order. A box with a non-finite score or corner is dropped. A box with no area overlaps nothing.
    Half precision is computed in float32, and float64 stays float64.

    With `diou_beta` the overlap is IoU - (centre distance² / enclosing diagonal²) ** diou_beta, as in Darknet's
    `diounms`. `max_detections` keeps only that many of the best.
    """
    beta, limit = checks.suppression(iou_threshold, diou_beta, max_detections)
    return (cpu if type(boxes) is np.ndarray else route(boxes)).nms(boxes, scores, None, iou_threshold, beta, limit)


def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    iou_threshold: float,
    *,
    diou_beta: float | None = None,
    max_detections: int | None = None,
) -> Array:
    """As `nms`, but a box suppresses only boxes with the same class id in `idxs` [N], which may be any integers."""
    beta, limit = checks.suppression(iou_threshold, diou_beta, max_detections)
    return (cpu if type(boxes) is np.ndarray else route(boxes)).nms(boxes, scores, idxs, iou_threshold, beta, limit)
