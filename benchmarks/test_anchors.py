"""Clustering against a vectorised NumPy k-means with as many restarts. At full size each contender runs once."""

import numpy as np
import pytest

from yolo_engine.anchors import average_iou, cluster

K, RESTARTS = 9, 10


def random_sizes(count):
    """Log-normal areas and shapes, about as spread as VOC's. No two are equal, which is our slowest case."""
    scale, shape = np.random.default_rng(0).normal((-1.5, 0), (0.8, 0.3), (count, 2)).T
    return np.exp(np.column_stack([scale + shape, scale - shape])).clip(0.002, None).astype(np.float32)


def numpy_kmeans(sizes):
    """In float32 with the long axis last, and stopping once no centre moves by 1%, well before it has settled."""
    rng = np.random.default_rng(0)
    widths, heights = np.ascontiguousarray(sizes.T)
    areas = widths * heights

    def iou(centres):
        both = np.minimum(centres[:, :1], widths)
        both *= np.minimum(centres[:, 1:], heights)
        return both / (centres.prod(1, keepdims=True) + areas - both)

    def run():
        centres = sizes[rng.choice(len(sizes), K, replace=False)]
        while True:
            owners = iou(centres).argmax(0)
            sums = np.column_stack([np.bincount(owners, side, K) for side in (widths, heights)])
            previous, centres = centres, (sums / np.bincount(owners, minlength=K)[:, None]).astype(np.float32)
            if np.allclose(centres, previous, rtol=0.01):
                return centres

    return max((run() for _ in range(RESTARTS)), key=lambda centres: iou(centres).max(0).mean())


def test_small(race):
    sizes = random_sizes(12_000)
    assert cluster(sizes, K).avg_iou >= average_iou(sizes, numpy_kmeans(sizes))
    race("cluster 12,000 boxes", ours=lambda: cluster(sizes, K), numpy=lambda: numpy_kmeans(sizes))


@pytest.mark.benchmark(group="cluster 1,000,000 boxes")
class TestFull:
    def test_numpy(self, benchmark):
        sizes = random_sizes(1_000_000)
        theirs = average_iou(sizes, benchmark.pedantic(numpy_kmeans, (sizes,), rounds=1))
        assert cluster(sizes, K).avg_iou >= theirs

    @pytest.mark.parametrize("update", ["direct", "mean"])
    def test_ours(self, benchmark, update):
        sizes = random_sizes(1_000_000)
        assert benchmark.pedantic(cluster, (sizes, K), {"update": update, "restarts": RESTARTS}, rounds=3).avg_iou > 0.6


@pytest.mark.benchmark(group="cluster 10,000,000 boxes")
def test_ten_times_as_many(benchmark):
    assert benchmark.pedantic(cluster, (random_sizes(10_000_000), K), rounds=1).avg_iou > 0.6
