"""How detections overlap the truth, and from that which are hits and what is wrong with the rest."""

from typing import NamedTuple

import numpy as np

from yolo_engine import ops

PAIRS_AT_ONCE = 1 << 20  # bounds memory in a crowded image
_NEAR, _CORRECT = 0.1, 0.5  # the YOLOv1 paper's limits, section 4.2


class Found(NamedTuple):
    boxes: np.ndarray  # [N, 4] corners
    scores: np.ndarray  # [N]
    class_ids: np.ndarray  # [N]


class LabelledBoxes(NamedTuple):
    boxes: np.ndarray  # [M, 4] corners
    class_ids: np.ndarray  # [M]
    ignored: np.ndarray  # [M]
    areas: np.ndarray  # [M], NaN where the box's own area is meant


class Overlaps(NamedTuple):
    """For each detection, the most that it overlaps any truth of each kind in its image."""

    truth: np.ndarray  # which truth gave `own`, numbered across all the images
    own: np.ndarray  # of its class and not ignored
    ignored: np.ndarray  # of its class and ignored
    similar: np.ndarray  # of its class or a similar one
    any: np.ndarray


def measure(found: Found, truths: LabelledBoxes, first_truth: int, groups: np.ndarray, crowds: bool) -> Overlaps:
    """Overlaps in one image. A crowd's is the share of the detection that lies inside it, not an IoU."""
    count = len(found.scores)
    overlaps = Overlaps(np.zeros(count, np.int64), *np.zeros((4, count)))
    if not len(truths.boxes):
        return overlaps
    ignored, step = truths.ignored, max(PAIRS_AT_ONCE // len(truths.boxes), 1)
    for start in range(0, count, step):
        part = slice(start, start + step)
        boxes, class_ids = found.boxes[part], found.class_ids[part]
        iou = ops.box_iou(truths.boxes, boxes)  # [M, n]
        same = iou * (truths.class_ids[:, None] == class_ids)
        if ignored.any():
            excused = _share_inside(same[ignored], truths.boxes[ignored], boxes) if crowds else same[ignored]
            overlaps.ignored[part] = excused.max(0)
            same[ignored] = 0
        overlaps.truth[part] = same.argmax(0) + first_truth
        overlaps.own[part] = same.max(0)
        overlaps.similar[part] = (iou * (groups[truths.class_ids, None] == groups[class_ids])).max(0)
        overlaps.any[part] = iou.max(0)
    return overlaps


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _share_inside(iou: np.ndarray, crowds: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    areas = box_areas(boxes)
    intersection = iou * (box_areas(crowds)[:, None] + areas) / (1 + iou)
    return np.divide(intersection, areas, out=np.zeros_like(iou), where=areas > 0)


def judge(overlaps: Overlaps, threshold: float, protocol: str, crowds: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which detections, ranked best first, are hits, and which count at all.

    The first detection tied to a truth is a hit, and later ones are not matched again. Darknet needs an IoU above
    the threshold, and turns to difficult boxes only after the others. The VOC kit accepts the threshold itself,
    and lets difficult boxes compete. A crowd excuses whatever is not a hit.
    """
    reaches = np.greater if protocol == "darknet" else np.greater_equal
    tied, excused = reaches(overlaps.own, threshold), reaches(overlaps.ignored, threshold)
    if protocol != "darknet" and not crowds:
        tied &= overlaps.own >= overlaps.ignored
    candidates = np.flatnonzero(tied)
    hits = np.zeros(len(tied), bool)
    hits[candidates[np.unique(overlaps.truth[candidates], return_index=True)[1]]] = True
    return hits, (hits if crowds else tied) | ~excused


def error_kinds(overlaps: Overlaps, objects: int) -> list[int]:
    """Count each of `ERROR_KINDS` among one class's best detections, as many as it has objects."""
    counted = np.flatnonzero((overlaps.own > _CORRECT) | (overlaps.ignored <= _CORRECT))[:objects]
    best = Overlaps(*(column[counted] for column in overlaps))
    tests = [best.own > _CORRECT, np.maximum(best.own, best.ignored) > _NEAR, best.similar > _NEAR, best.any > _NEAR]
    close, *others = np.bincount(np.select(tests, [0, 1, 2, 3], 4), minlength=5).tolist()
    correct, approached = (len(np.unique(best.truth[best.own > least])) for least in (_CORRECT, _NEAR))
    return [correct, *others, close - correct, objects - approached]
