"""Precision, recall and their summaries, from each class's hits and scores, best first."""

import math
from collections.abc import Sequence

import numpy as np

_SCORE_NOISE = 1e-5  # another runtime or batch may move a score by this much


def _envelope(hits: np.ndarray) -> np.ndarray:
    """At each hit, the highest precision reached there or later."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def precision_at(hits: np.ndarray, objects: int, recalls: np.ndarray) -> np.ndarray:
    """The highest precision at or past each of `recalls`, or 0 where that recall is never reached."""
    envelope = _envelope(hits)
    return np.append(envelope, 0)[np.searchsorted(np.arange(1, len(envelope) + 1) / max(objects, 1), recalls)]


def average_precision(hits: np.ndarray, objects: int, points: int | None = None) -> float:
    """The mean of `precision_at` over `points` evenly spaced recalls from 0 to 1, or else its integral."""
    if points:
        return float(precision_at(hits, objects, np.arange(points) / (points - 1)).mean())
    return float(_envelope(hits).sum() / max(objects, 1))


def best_f1(hits: np.ndarray, scores: np.ndarray, objects: int) -> tuple[float, float, float, float | None]:
    """Precision, recall, F1 and the lowest score kept, at the cut with the best F1. Equal scores stay together."""
    if not hits.any():
        return 0.0, 0.0, 0.0, None
    cuts = _cuts(scores)
    right = np.cumsum(hits)[cuts]
    f1 = 2 * right / (cuts + 1 + objects)
    best = f1.argmax()
    cut = cuts[best]
    return float(right[best] / (cut + 1)), float(right[best] / objects), float(f1[best]), float(scores[cut])


def best_mean_f1(hits: Sequence[np.ndarray], scores: Sequence[np.ndarray], objects: Sequence[int]) -> float | None:
    """The lowest score kept at the one cut that gives these classes the best mean F1. None if nothing is hit."""
    f1 = (2 * np.cumsum(own) / (np.arange(1, len(own) + 1) + count) for own, count in zip(hits, objects, strict=True))
    gains, every = np.concatenate([np.diff(curve, prepend=0) for curve in f1]), np.concatenate(scores)
    if not gains.any():
        return None
    order = np.argsort(-every)
    cuts = _cuts(every[order])
    return float(every[order][cuts[np.cumsum(gains[order])[cuts].round(9).argmax()]])


def threshold_keeping(lowest: float | None, scores: np.ndarray) -> float | None:
    """A short decimal such that the `scores` above it are exactly those from `lowest` up, as `--conf` needs."""
    if lowest is None:
        return None
    dropped = float(scores.max(where=scores < lowest, initial=-1))
    ceiling = lowest - min(_SCORE_NOISE, (lowest - dropped) * 0.75)
    rounded = (math.floor(ceiling * 10**digits) / 10**digits for digits in range(3, 17))
    return max(next((threshold for threshold in rounded if threshold >= dropped), dropped), 0.0)


def at_thresholds(hits: np.ndarray, scores: np.ndarray, objects: int, thresholds: np.ndarray) -> np.ndarray:
    """[3, T] precision, recall and F1 of the detections above each threshold. Precision is NaN where there are none."""
    kept = np.searchsorted(-scores, -thresholds)
    right = np.append(0, np.cumsum(hits))[kept]
    return np.array([right / np.where(kept, kept, np.nan), right / objects, 2 * right / (kept + objects)])


def _cuts(scores: np.ndarray) -> np.ndarray:
    """The last place of each run of equal scores."""
    return np.flatnonzero(np.append(scores[1:] < scores[:-1], True))
