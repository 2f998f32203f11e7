"""IoU and non-maximum suppression. Boxes are corners: x1, y1, x2, y2."""

import math
import sys

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.ops import arrays, backend, checks, reference
from yolo_engine.ops.types import Array


def box_iou(a: Array, b: Array) -> Array:
    """The IoU of every pair: [..., N, 4] and [..., M, 4] give [..., N, M]. Leading axes broadcast.

    The result is float64 if either input is, and otherwise float32. A pair with no union, an inverted box and a
    non-finite box all give 0. There is no gradient, so a tensor that wants one is refused.
    """
    if any(getattr(boxes, "requires_grad", False) for boxes in (a, b)) and sys.modules["torch"].is_grad_enabled():
        raise InputError("box_iou has no gradient; detach the boxes, or call it under torch.no_grad()")
    if route := backend.route(a):
        return route.box_iou(a, b)
    first, second = arrays.floats(a, b)
    checks.box_pairs(first, second)
    if not backend.native():
        return reference.box_iou(a, b)
    batch, n, m = first.shape[:-2], first.shape[-2], second.shape[-2]
    if batch != second.shape[:-2]:
        batch = np.broadcast_shapes(batch, second.shape[:-2])
        first, second = (np.broadcast_to(x, batch + x.shape[-2:]).copy() for x in (first, second))
    count = math.prod(batch)
    result = backend.cpu.box_iou(first.reshape(count, n, 4), second.reshape(count, m, 4), backend.threads)
    return arrays.like(result.reshape(*batch, n, m), a)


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
    return _suppress(boxes, scores, None, iou_threshold, diou_beta, max_detections)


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
    return _suppress(boxes, scores, idxs, iou_threshold, diou_beta, max_detections)


def _suppress(
    boxes: Array, scores: Array, idxs: Array | None, threshold: float, diou_beta: float | None, cap: int | None
) -> Array:
    beta, limit = checks.suppression(threshold, diou_beta, cap)
    if type(boxes) is not np.ndarray and (route := backend.route(boxes)):
        return route.nms(boxes, scores, idxs, threshold, beta, limit)
    native = backend.native()
    if native:  # at a hundred boxes, looking the arrays over in Python would cost as much as the job
        kept = backend.cpu.nms(boxes, scores, idxs, threshold, beta, limit, backend.threads)
        if kept is not None:
            return kept
    corners, values = arrays.floats(boxes, scores)
    classes = None if idxs is None else _class_ids(arrays.to_numpy(idxs))
    checks.scored_boxes(corners, values, classes)
    if not native:
        classes = np.zeros(len(values), np.int64) if classes is None else classes
        return reference.batched_nms(boxes, scores, classes, threshold, diou_beta=diou_beta, max_detections=cap)
    return arrays.like(backend.cpu.nms(corners, values, classes, threshold, beta, limit, backend.threads), boxes)


def _class_ids(idxs: np.ndarray) -> np.ndarray:
    """Ids cut from a table of floats are told apart by their bits, since rounding could merge them."""
    if idxs.dtype.kind == "f":
        idxs = np.asarray(idxs.astype(np.float64) + 0.0).view(np.int64)
    return arrays.as_dtype(idxs, arrays.INT64)
