"""The accumulator: fed an image at a time, then asked for a summary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.evaluation import coco_protocol
from yolo_engine.evaluation.class_matching import similarity_groups
from yolo_engine.evaluation.curves import average_precision, best_f1, best_mean_f1, precision_at, threshold_keeping
from yolo_engine.evaluation.matching import Found, LabelledBoxes, Overlaps, error_kinds, judge, measure
from yolo_engine.evaluation.mistakes import Matches, Mistakes
from yolo_engine.evaluation.results import ERROR_KINDS, RECALL_STEPS, ClassScore, Evaluation
from yolo_engine.ops.types import Array

PROTOCOLS = ("voc07", "voc", "darknet", "coco")
_FLAT_CURVE = [0.0] * len(RECALL_STEPS)
_USUAL_CONF = 0.25  # where no threshold is best, mistakes are counted at that of `detect`


def checked_thresholds(protocol: str, iou_thresholds: float | Sequence[float] | None) -> tuple[float, ...]:
    """The thresholds that `protocol` will use, ascending. Raises if either argument is wrong."""
    if protocol not in PROTOCOLS:
        raise InputError(f"there is no protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    if iou_thresholds is None:
        return coco_protocol.IOU_THRESHOLDS if protocol == "coco" else (0.5,)
    if protocol == "coco":
        raise InputError("the coco protocol has its own IoU thresholds; to set them, choose voc07, voc or darknet")
    thresholds = tuple(np.unique(np.asarray(iou_thresholds, float)).tolist())
    if not thresholds or not all(0 < threshold <= 1 for threshold in thresholds):
        raise InputError(f"IoU thresholds must be above 0 and at most 1, not {iou_thresholds}")
    return thresholds


class Evaluator:
    """Scores detections against labelled boxes.

    AP is averaged over `iou_thresholds`, by default just 0.5. `crowds` says that ignored boxes are COCO crowds
    rather than difficult objects; under `coco` they always are.
    """

    def __init__(
        self,
        names: Sequence[str],
        protocol: str = "voc",
        iou_thresholds: float | Sequence[float] | None = None,
        *,
        crowds: bool = False,
    ) -> None:
        self.names = tuple(names)
        self.protocol = protocol
        self.iou_thresholds = checked_thresholds(protocol, iou_thresholds)
        self._crowds = crowds or protocol == "coco"
        self._groups = similarity_groups(self.names)
        self.reset()

    def reset(self) -> None:
        """Forget every image."""
        self._found: list[Found] = []
        self._truths: list[LabelledBoxes] = []

    def add(
        self, found: Any, boxes: Array, class_ids: Array, ignored: Array | None = None, areas: Array | None = None
    ) -> None:
        """Take one image: `found`, with `boxes`, `scores` and `class_ids`, and then its labels.

        Arrays and tensors are copied. All boxes are corners in one unit, which for `coco` must be pixels. `areas`
        replace the labelled boxes' own in COCO's size ranges. Detections with a value that is not finite are dropped.
        """
        detected = Found(_copy(found.boxes, float, 4), _copy(found.scores, float), _copy(found.class_ids, np.int64))
        boxes = _copy(boxes, float, 4)
        ignored = np.zeros(len(boxes), bool) if ignored is None else _copy(ignored, bool)
        areas = np.full(len(boxes), np.nan) if areas is None else _copy(areas, float)
        truths = LabelledBoxes(boxes, _copy(class_ids, np.int64), ignored, areas)
        self._check(detected, "detections")
        self._check(truths, "labels")
        if not np.isfinite(boxes).all():
            raise InputError("a labelled box holds a value that is not finite")
        if not np.isfinite(detected.boxes.sum() + detected.scores.sum()):
            detected = _take(detected, np.isfinite(detected.boxes).all(1) & np.isfinite(detected.scores))
        self._found.append(detected)
        self._truths.append(truths)

    def summary(self) -> Evaluation:
        """Score the images so far. Among equal scores, the detection that was added first ranks first."""
        if all(truths.ignored.all() for truths in self._truths):
            raise InputError("there are no objects to score against")
        found, truths = _join(self._found), _join(self._truths)
        objects = np.bincount(truths.class_ids[~truths.ignored], minlength=len(self.names))
        overlaps = self._overlaps()
        ranking = np.lexsort((-found.scores, found.class_ids))
        by_class = np.split(ranking, np.bincount(found.class_ids, minlength=len(self.names)).cumsum()[:-1])
        hits, counted, classes = np.zeros(len(ranking), bool), np.zeros(len(ranking), bool), []
        for name, count, rows in zip(self.names, objects.tolist(), by_class, strict=True):
            entry, hits[rows], counted[rows] = self._score_class(name, count, found.scores[rows], _take(overlaps, rows))
            classes.append(entry)
        found_images, truth_images = _image_numbers(self._found), _image_numbers(self._truths)
        figures = None
        if self.protocol == "coco":
            figures, curves = coco_protocol.score(found, found_images, truths, truth_images, len(self._found))
            for number, curve in curves.items():
                classes[number] = replace(classes[number], ap=float(curve.mean()), curve=curve[0].tolist())

        ranked = [rows[counted[rows]] for rows, count in zip(by_class, objects, strict=True) if count]
        lowest = best_mean_f1(
            [hits[rows] for rows in ranked], [found.scores[rows] for rows in ranked], objects[objects > 0].tolist()
        )
        conf = threshold_keeping(lowest, found.scores[np.concatenate(ranked)])
        matches = Matches(found, found_images, truths, truth_images, overlaps, hits, counted, self.iou_thresholds[0])
        mistakes = Mistakes(matches, _USUAL_CONF if conf is None else conf)
        return Evaluation(self.protocol, self.iou_thresholds, len(self._found), tuple(classes), conf, mistakes, figures)

    def _check(self, columns: Found | LabelledBoxes, what: str) -> None:
        if len(set(map(len, columns))) > 1:
            lengths = ", ".join(f"{len(column)} {name}" for name, column in columns._asdict().items())
            raise InputError(f"the {what} differ in length: {lengths}")
        if len(ids := columns.class_ids) and not 0 <= ids.min() <= ids.max() < len(self.names):
            raise InputError(f"the {what} have classes {ids.min()} to {ids.max()}, but there are {len(self.names)}")

    def _overlaps(self) -> Overlaps:
        parts, first_truth = [], 0
        for found, truths in zip(self._found, self._truths, strict=True):
            parts.append(measure(found, truths, first_truth, self._groups, self._crowds))
            first_truth += len(truths.boxes)
        return _join(parts)

    def _score_class(
        self, name: str, objects: int, scores: np.ndarray, overlaps: Overlaps
    ) -> tuple[ClassScore, np.ndarray, np.ndarray]:
        """A class's figures, and which of its detections, best first, hit and count. COCO's AP is filled in later."""
        in_mean = objects or self.protocol == "darknet"
        if not len(scores):  # a quick way through for a long list of classes
            ap, errors = 0.0 if in_mean else None, dict.fromkeys(ERROR_KINDS, 0) | {"missed": objects}
            return ClassScore(name, objects, 0, ap, 0.0, 0.0, 0.0, None, None, errors, _FLAT_CURVE[:]), scores, scores
        thresholds = self.iou_thresholds[:1] if self.protocol == "coco" else self.iou_thresholds
        verdicts = [judge(overlaps, threshold, self.protocol, self._crowds) for threshold in thresholds]
        points = 11 if self.protocol == "voc07" else None
        ap = float(np.mean([average_precision(hits[counted], objects, points) for hits, counted in verdicts]))
        hits, counted = verdicts[0]
        best = best_f1(hits[counted], scores[counted], objects)
        entry = ClassScore(
            name,
            objects,
            len(scores),
            ap if in_mean else None,
            *best,
            conf=threshold_keeping(best[3], scores[counted]),
            errors=dict(zip(ERROR_KINDS, error_kinds(overlaps, objects), strict=True)),
            curve=precision_at(hits[counted], objects, RECALL_STEPS).tolist(),
        )
        return entry, hits, counted


def _copy(values: Array, dtype: type, *row_shape: int) -> np.ndarray:
    plain = values.detach().cpu().double().numpy() if hasattr(values, "detach") else values
    array: np.ndarray = np.array(plain, dtype)
    if array.size and (array.ndim == 0 or array.shape[1:] != row_shape):
        raise InputError(f"expected an array of shape {['N', *row_shape]} for one image, found {list(array.shape)}")
    return array.reshape(-1, *row_shape)


def _take[Columns: (Found, LabelledBoxes, Overlaps)](columns: Columns, rows: np.ndarray) -> Columns:
    return type(columns)(*(column[rows] for column in columns))


def _join[Columns: (Found, LabelledBoxes, Overlaps)](parts: Sequence[Columns]) -> Columns:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def _image_numbers(parts: Sequence[Found] | Sequence[LabelledBoxes]) -> np.ndarray:
    return np.repeat(np.arange(len(parts)), [len(part.boxes) for part in parts])
