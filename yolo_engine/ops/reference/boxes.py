"""IoU and NMS, plainly."""

import numpy as np

from yolo_engine.ops.arrays import floats, like, to_numpy
from yolo_engine.ops.types import Array


@np.errstate(all="ignore")
def box_iou(a: Array, b: Array) -> Array:
    """The twin of `ops.box_iou`."""
    rows, columns = floats(a, b)
    rows, columns = rows[..., :, None, :], columns[..., None, :, :]
    sides = np.minimum(rows[..., 2:], columns[..., 2:]) - np.maximum(rows[..., :2], columns[..., :2])
    both = sides.clip(0).prod(-1)
    ratio = both / (_area(rows) + _area(columns) - both)
    return like(np.where(ratio > 0, ratio, 0), a)


def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    diou_beta: float | None = None,
    max_detections: int | None = None,
) -> Array:
    """The twin of `ops.nms`."""
    one_class = np.zeros(len(scores))
    return batched_nms(boxes, scores, one_class, iou_threshold, diou_beta=diou_beta, max_detections=max_detections)


def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    iou_threshold: float,
    *,
    diou_beta: float | None = None,
    max_detections: int | None = None,
) -> Array:
    """The twin of `ops.batched_nms`."""
    corners, values = floats(boxes, scores)
    classes = np.unique(to_numpy(idxs), return_inverse=True)[1]  # numbered, so that NaN is a class too
    ranked = np.argsort(-values, kind="stable")
    ranked = ranked[np.isfinite(values[ranked]) & np.isfinite(corners[ranked]).all(1)]
    kept = np.zeros(len(values), bool)
    for class_id in np.unique(classes):
        waiting = ranked[classes[ranked] == class_id]
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            kept[best] = True
            overlap = box_iou(corners[None, best], corners[waiting])[0]
            if diou_beta is not None:
                overlap = overlap - _diou_penalty(corners[best], corners[waiting], diou_beta)
            waiting = waiting[~(overlap.astype(np.float64) > iou_threshold)]
    return like(ranked[kept[ranked]][:max_detections].astype(np.int64), boxes)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


@np.errstate(all="ignore")
def _diou_penalty(box: np.ndarray, others: np.ndarray, beta: float) -> np.ndarray:
    enclosing = np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])
    apart = ((box[:2] + box[2:]) - (others[:, :2] + others[:, 2:])) / 2
    diagonal, distance = (enclosing * enclosing).sum(1), (apart * apart).sum(1)
    penalty = (distance / diagonal).astype(np.float64) ** float(box.dtype.type(beta))
    return np.where(diagonal > 0, penalty, 0).astype(box.dtype)
