"""The report's curves, as SVG points, and its confusion matrix, cut to a size that can be read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_engine.evaluation.curves import at_thresholds
from yolo_engine.evaluation.results import RECALL_STEPS, Evaluation

_CHARTED_CLASSES, _MATRIX_CLASSES = 100, 25
_THRESHOLDS = np.arange(101) / 100
_WIDTH, _HEIGHT = 400, 240  # of a chart's plot, as in the template


class Chart(NamedTuple):
    """The polylines of one class, or of the mean."""

    class_id: int | None
    conf: float | None
    precision: str  # these three against the threshold
    recall: str
    f1: str
    precision_by_recall: str


class ConfusionTable(NamedTuple):
    names: list[str]
    counts: list[list[int]]
    shares: list[list[float]]  # of the row
    left_out: int  # classes that share one row and column


def curve_charts(evaluation: Evaluation, class_ids: Sequence[int]) -> list[Chart]:
    """For the mean of `class_ids`, and for the first of them."""
    matches = evaluation.mistakes.matches
    rows = np.flatnonzero(matches.counted)
    rows = rows[np.lexsort((-matches.found.scores[rows], matches.found.class_ids[rows]))]
    starts = np.searchsorted(matches.found.class_ids[rows], np.arange(len(evaluation.classes) + 1))
    entries, curves = [evaluation.classes[number] for number in class_ids], []
    for number, entry in zip(class_ids, entries, strict=True):
        own = rows[starts[number] : starts[number + 1]]
        curves.append(at_thresholds(matches.hits[own], matches.found.scores[own], entry.objects, _THRESHOLDS))
    mean = np.ma.masked_invalid(curves).mean(0).filled(np.nan)
    charts = [_chart(None, evaluation.conf, mean, np.mean([entry.curve for entry in entries], 0).tolist())]
    each = zip(class_ids[:_CHARTED_CLASSES], entries, curves, strict=False)
    return charts + [_chart(number, entry.conf, curve, entry.curve) for number, entry, curve in each]


def _chart(class_id: int | None, conf: float | None, curves: np.ndarray, by_recall: Sequence[float]) -> Chart:
    precision, recall, f1 = (_points(_THRESHOLDS, curve) for curve in curves)
    return Chart(class_id, conf, precision, recall, f1, _points(RECALL_STEPS, np.array(by_recall)))


def _points(xs: np.ndarray, ys: np.ndarray) -> str:
    known = ~np.isnan(ys)
    return " ".join(f"{x * _WIDTH:.0f},{(1 - y) * _HEIGHT:.0f}" for x, y in zip(xs[known], ys[known], strict=True))


def confusion_table(evaluation: Evaluation) -> ConfusionTable:
    """The classes that are most often confused with one another come first in getting a row."""
    background = len(evaluation.classes)
    true, found = evaluation.mistakes.confusions(background)

    def tally(rows: np.ndarray) -> np.ndarray:
        return np.bincount(np.append(true[rows], found[rows]), minlength=background + 1)[:background]

    uses, confused = tally(true >= 0), tally((true != found) & (np.maximum(true, found) < background))
    ranked = np.lexsort((-uses, -confused))[: np.count_nonzero(uses)]
    shown, rest = np.sort(ranked[:_MATRIX_CLASSES]), len(ranked[_MATRIX_CLASSES:])
    names = [*(evaluation.classes[number].name for number in shown), *["other classes"] * bool(rest), "background"]
    places = np.full(background + 1, len(shown))
    places[shown], places[background] = np.arange(len(shown)), len(names) - 1
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (places[true], places[found]), 1)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    return ConfusionTable(names, counts.tolist(), shares.round(2).tolist(), rest)
