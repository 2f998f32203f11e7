"""Precision, recall and their summaries, from one class's ranked hits."""

import numpy as np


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
    cuts = np.flatnonzero(np.append(scores[1:] < scores[:-1], True))
    right = np.cumsum(hits)[cuts]
    f1 = 2 * right / (cuts + 1 + objects)
    best = f1.argmax()
    cut = cuts[best]
    return float(right[best] / (cut + 1)), float(right[best] / objects), float(f1[best]), float(scores[cut])
