"""Results in the wording of AlexeyAB's Darknet, to the space, since scripts parse them."""

import math
from collections.abc import Iterator

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.evaluation import Predictions, score
from yolo_engine.evaluation.matching import LabelledBoxes, judge, measure
from yolo_engine.inference import Detections


def detection_lines(found: Detections, extended: bool) -> Iterator[str]:
    """Boxes from left to right, each with its best class first. `extended` is `-ext_output`."""
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True)
    for (left, top, right, bottom), confidence, name in sorted(rows, key=lambda row: row[0]):
        place = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})".format(
            *map(_rounded, (left, top, right - left, bottom - top))
        )
        yield f"{name}: {100 * confidence:.0f}%{place if extended else ''}"


def _rounded(value: float) -> float:
    """C's `round`, which takes halves away from zero."""
    return math.copysign(math.floor(abs(value) + 0.5), value)


def map_lines(predictions: Predictions, dataset: Dataset, iou: float, conf: float, points: int) -> Iterator[str]:
    """The report of `detector map`. AP is sampled at 11 or 101 `points` of recall, or with 0 at all of them."""
    classes = score(predictions, dataset, "darknet", iou).classes
    aps = [float(np.mean(entry.curve[:: 100 // (points - 1)])) if points else entry.ap or 0 for entry in classes]
    hits, misses, overlap = _tally(predictions.where(predictions.scores > conf), dataset, iou)
    tp, fp, objects = int(hits.sum()), int(misses.sum()), sum(entry.objects for entry in classes)
    precision, recall, f1 = tp / max(tp + fp, 1), tp / objects, 2 * tp / (tp + fp + objects)
    mean = sum(aps) / len(aps)

    yield f" detections_count = {len(predictions.scores)}, unique_truth_count = {objects}  "
    for number, (entry, ap) in enumerate(zip(classes, aps, strict=True)):
        counts = f"(TP = {hits[number]}, FP = {misses[number]}) "
        yield f"class_id = {number}, name = {entry.name}, ap = {100 * ap:.2f}%   \t {counts}"
    yield ""
    yield f" for conf_thresh = {conf:.2f}, precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} "
    counts = f"TP = {tp}, FP = {fp}, FN = {objects - tp}"
    yield f" for conf_thresh = {conf:.2f}, {counts}, average IoU = {100 * overlap / max(tp + fp, 1):.2f} % "
    yield ""
    yield f" mean average precision (mAP@{iou:.2f}) = {mean:f}, or {100 * mean:.2f} % "


def _tally(predictions: Predictions, dataset: Dataset, iou: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Each class's true and false positives, and the sum of the true ones' IoU."""
    labels, classes = dataset.labels, np.arange(len(predictions.names))
    tp, fp, overlap = np.zeros_like(classes), np.zeros_like(classes), 0.0
    for index, found in enumerate(predictions.by_image()):
        rows = labels.rows(index)
        boxes = labels.boxes[rows] * np.tile(predictions.image_sizes[index], 2)
        truths = LabelledBoxes(boxes, labels.class_ids[rows], labels.ignored[rows], labels.areas[rows])
        overlaps = measure(found, truths, 0, classes, crowds=False)
        hits, counted = judge(overlaps, iou, "darknet", crowds=False)
        np.add.at(tp, found.class_ids[hits], 1)
        np.add.at(fp, found.class_ids[counted & ~hits], 1)
        overlap += float(overlaps.own[hits].sum())
    return tp, fp, overlap


def anchors_line(sizes: np.ndarray, width: int) -> str:
    """[K, 2] sizes in the units of `width`. Up to 32 it counts the cells of a [region] head, which need decimals."""
    return ", ".join(f"{w:3.0f},{h:3.0f}" if width > 32 else f"{w:2.4f},{h:2.4f}" for w, h in sizes.tolist())
