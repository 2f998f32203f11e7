"""k-means on box sizes, with 1 - IoU as the distance.

The restarts run on a few thousand weighted stand-ins for the boxes, and the winner is refined on a finer set.
So the time goes to one sort and one pass over the boxes, however many there are (benchmarks/test_anchors.py).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from yolo_engine import ops
from yolo_engine.errors import InputError
from yolo_engine.progress import track

DISTANCES = ("iou", "euclidean")
UPDATES = ("direct", "median", "mean")
MAX_K = 256

_COARSE, _FINE = (4_000, 0.06), (30_000, 0.02)  # past this many sizes, merge those whose logarithms are this close
_MAX_ROUNDS = 300
_CLIMB_STEPS = 50
_CHUNK = 16_384  # boxes whose IoUs fit in the cache


@dataclass(frozen=True, eq=False)
class Clusters:
    anchors: np.ndarray  # [k, 2] widths and heights in the boxes' unit, by ascending area
    avg_iou: float  # of every box with its best anchor


@dataclass(eq=False)
class _Points:
    sizes: np.ndarray  # [N, 2] float32
    weights: np.ndarray  # [N] boxes that each stands for

    @cached_property
    def corners(self) -> np.ndarray:
        return _at_origin(self.sizes)

    @cached_property
    def sides(self) -> np.ndarray:
        """[2, N] float64."""
        return np.ascontiguousarray(self.sizes.T, float)

    @cached_property
    def orders(self) -> np.ndarray:
        return np.argsort(self.sides, axis=1, kind="stable")


def cluster(
    sizes: np.ndarray, k: int, *, distance: str = "iou", update: str | None = None, seed: int = 0, restarts: int = 10
) -> Clusters:
    """The best of `restarts` runs from k-means++ starts, for [N, 2] widths and heights in any unit and any order.

    `update` moves each centre to its boxes' "mean", as in the paper, or "median". "direct" goes on from the medians to
    maximise the average IoU itself. It is the default, except that the "euclidean" `distance` defaults to the mean.
    """
    update = update or ("direct" if distance == "iou" else "mean")
    _check_options(k, distance, update, seed, restarts)
    points = _distinct(sizes)
    if len(points.sizes) < k:
        raise InputError(
            f"cannot make {k} anchors from {len(points.sizes)} distinct box size{'s' * (len(points.sizes) != 1)} "
            f"({len(sizes)} boxes); ask for fewer or add labels"
        )
    fine = _merged(points, *_FINE, k)
    coarse = _merged(fine, *_COARSE, k)
    gaps = _iou_gaps if distance == "iou" else _squared_gaps

    def improve(among: _Points, centres: np.ndarray) -> np.ndarray:
        if update == "direct":
            return _climb(among, centres if among is not coarse else _lloyd(among, centres, gaps, _medians))
        return _lloyd(among, centres, gaps, _means if update == "mean" else _medians)

    rng = np.random.default_rng(seed)
    runs = [improve(coarse, _starts(coarse, k, gaps, rng)) for _ in range(restarts)]
    best = min(runs, key=lambda centres: (gaps(coarse, centres).min(0) * coarse.weights).sum())
    anchors = best if fine is coarse else improve(fine, best)
    anchors = anchors[np.argsort(anchors.prod(1), kind="stable")]
    return Clusters(anchors, average_iou(points.sizes, anchors, points.weights))


def sweep_k(sizes: np.ndarray, last: int, fit: Callable[[int], Clusters]) -> list[Clusters]:
    """`fit` each k from 1 to `last`, or to the number of distinct sizes if that is less."""
    if last > MAX_K:
        raise InputError(f"a sweep can go up to k = {MAX_K}, not {last}")
    return [fit(k) for k in track(range(1, min(last, len(_distinct(sizes).sizes)) + 1), "Sweeping k")]


def shape_iou(anchors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[K, N] IoUs of widths and heights, as if every box had the same centre."""
    return ops.box_iou(_at_origin(anchors), _at_origin(sizes))


def average_iou(sizes: np.ndarray, anchors: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean, over the boxes, of the IoU with the anchor that fits best."""
    best = [shape_iou(anchors, sizes[start : start + _CHUNK]).max(0) for start in range(0, len(sizes), _CHUNK)]
    return float(np.average(np.concatenate(best, dtype=float), weights=weights))


def _check_options(k: int, distance: str, update: str, seed: int, restarts: int) -> None:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K}, not {k}")
    if seed < 0 or restarts < 1:
        raise InputError(f"the seed must be at least 0 and restarts at least 1, not {seed} and {restarts}")
    for what, value, choices in (("distance", distance, DISTANCES), ("update", update, UPDATES)):
        if value not in choices:
            raise InputError(f"there is no {what} {value!r}; choose from {', '.join(choices)}")
    if (distance, update) == ("euclidean", "direct"):
        raise InputError("the direct update maximises IoU; with the euclidean distance, choose mean or median")


def _at_origin(sizes: np.ndarray) -> np.ndarray:
    corners = np.zeros((len(sizes), 4), np.float32)
    corners[:, 2:] = sizes
    return corners


def _distinct(sizes: np.ndarray) -> _Points:
    """Each size once, with its count, in an order that does not depend on the input's."""
    pairs = np.ascontiguousarray(sizes, np.float32)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(f"sizes must be [N, 2] widths and heights, not {list(pairs.shape)}")
    if len(pairs) and not 0 < pairs.min() <= pairs.max() < np.inf:
        raise InputError("every width and height must be finite and above 0")
    values, counts = np.unique(pairs.view(np.uint64), return_counts=True)  # a pair sorts fastest as one integer
    return _Points(values.view(np.float32).reshape(-1, 2), counts.astype(float))


def _merged(points: _Points, limit: int, step: float, k: int) -> _Points:
    """Past `limit` points, the mean of each occupied cell of a grid over the logarithms of width and height."""
    if len(points.sizes) <= limit:
        return points
    cells = 0
    for side in points.sides:
        logs = np.log(side, dtype=np.float32)
        logs -= logs.min()
        span = max(float(logs.max()), 1e-9)
        count = int(np.clip(span / step, 2 / step, 2000))  # sizes that hardly vary still get a useful grid
        cells = cells * (count + 1) + (logs * (count / span)).astype(np.intp)
    weights, *sums = (np.bincount(cells, points.weights * factor) for factor in (1, *points.sides))
    used = weights > 0
    if used.sum() < 20 * k:
        return points
    return _Points((np.column_stack(sums)[used] / weights[used, None]).astype(np.float32), weights[used])


_Gaps = Callable[[_Points, np.ndarray], np.ndarray]  # [k, N] distances from each centre
_Update = Callable[[_Points, np.ndarray, np.ndarray], np.ndarray]  # new centres, from owners and old centres


def _iou_gaps(points: _Points, centres: np.ndarray) -> np.ndarray:
    return 1 - ops.box_iou(_at_origin(centres), points.corners)


def _squared_gaps(points: _Points, centres: np.ndarray) -> np.ndarray:
    widths, heights = points.sides
    return (widths - centres[:, :1]) ** 2 + (heights - centres[:, 1:]) ** 2


def _starts(points: _Points, k: int, gaps: _Gaps, rng: np.random.Generator) -> np.ndarray:
    """k-means++: each centre is a box, drawn with odds that grow with its distance from those before."""
    chosen: list[int] = []
    nearest = np.ones(len(points.sizes))
    for _ in range(k):
        odds = points.weights * (nearest + 1e-30)  # distinct sizes can be too close for float32 to part
        odds[chosen] = 0
        chosen.append(rng.choice(len(odds), p=odds / odds.sum()))
        latest = gaps(points, points.sizes[chosen[-1:]])[0].clip(0).astype(float)
        nearest = np.minimum(nearest, latest) if len(chosen) > 1 else latest
    return points.sizes[chosen].astype(float)


def _lloyd(points: _Points, centres: np.ndarray, gaps: _Gaps, update: _Update) -> np.ndarray:
    """Assign and update until no box changes its centre. A centre with no boxes stays where it is."""
    for _ in range(_MAX_ROUNDS):
        moved = update(points, gaps(points, centres).argmin(0), centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres


def _means(points: _Points, owners: np.ndarray, centres: np.ndarray) -> np.ndarray:
    totals = np.bincount(owners, points.weights, len(centres))[:, None]
    sums = np.column_stack([np.bincount(owners, points.weights * side, len(centres)) for side in points.sides])
    return np.divide(sums, totals, out=centres.copy(), where=totals > 0)


def _medians(points: _Points, owners: np.ndarray, centres: np.ndarray) -> np.ndarray:
    totals = np.bincount(owners, points.weights, len(centres))
    halfway, medians = totals.cumsum() - totals / 2, []
    for side, ascending in zip(points.sides, points.orders, strict=True):
        order = ascending[np.argsort(owners[ascending].astype(np.uint8), kind="stable")]  # by centre, then by size
        medians.append(side[order[np.searchsorted(points.weights[order].cumsum(), halfway)]])
    return np.where(totals[:, None] > 0, np.column_stack(medians), centres)


def _climb(points: _Points, centres: np.ndarray) -> np.ndarray:
    """Maximise the average IoU over the centres' logarithms, and return the best centres seen.

    The slope jumps wherever a centre's side passes a box's, so only its sign is used: a step grows while the sign
    holds and shrinks when it turns (Rprop).
    """
    best, best_total = centres, -1.0
    steps, previous = np.full(centres.shape, 0.02), np.zeros(centres.shape)
    for _ in range(_CLIMB_STEPS):
        total, slope = _iou_and_slope(points, centres)
        if total > best_total:
            best, best_total = centres, total
        signs = np.sign(slope)
        steps = np.minimum(steps * np.where(signs * previous < 0, 0.5, 1.25), 0.2)
        centres, previous = centres * np.exp(signs * steps), signs
    return best


def _iou_and_slope(points: _Points, centres: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed best IoU, and its [k, 2] derivatives by the logarithms of the centres' sides.

    For a centre of area A and a box of area B, each is IoU (1 + IoU) ([the centre's side is shorter] - A / (A + B)).
    """
    overlaps = ops.box_iou(_at_origin(centres), points.corners)
    owners, iou = overlaps.argmax(0), overlaps.max(0)
    weighted = points.weights * iou
    pull, areas = weighted * (1 + iou), centres.prod(1)[owners]
    share = areas / (areas + points.sides[0] * points.sides[1])
    slope = [
        np.bincount(owners, pull * ((own[owners] < side) - share), len(centres))
        for own, side in zip(centres.T, points.sides, strict=True)
    ]
    return float(weighted.sum()), np.column_stack(slope)
