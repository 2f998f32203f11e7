import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.samples import unpack
from yolo_engine import InputError
from yolo_engine.anchors import average_iou, box_sizes, cluster, kmeans
from yolo_engine.anchors.yolo9000_table import table_1
from yolo_engine.data import load_dataset

METHODS = [{}, {"update": "median"}, {"update": "mean"}, {"distance": "euclidean"}]


def spread(count):
    return np.exp(np.random.default_rng(0).normal(-2, 0.7, (count, 2)))


def test_average_iou_by_hand():
    assert average_iou(np.array([[1, 1], [2, 4]]), np.array([[1, 2], [2, 4]])) == pytest.approx((0.5 + 1) / 2)


@pytest.mark.parametrize("method", METHODS)
def test_it_finds_separate_clusters_in_order_of_area(method):
    centres = np.array([[0.05, 0.1], [0.5, 0.1], [0.6, 0.9]])
    sizes = np.repeat(centres[::-1], 200, 0) * np.random.default_rng(0).uniform(0.95, 1.05, (600, 2))
    np.testing.assert_allclose(cluster(sizes, 3, **method).anchors, centres, rtol=0.02)


@pytest.mark.parametrize(("update", "side"), [("mean", 3), ("median", 1), ("direct", 1)])
def test_updates_count_repeated_sizes(update, side):
    assert cluster([[1, 1]] * 3 + [[9, 9]], 1, update=update).anchors.tolist() == [[side, side]]


@pytest.mark.parametrize(("sizes", "k", "distinct"), [([[0.1, 0.2]] * 100, 5, 1), (spread(3), 9, 3)])
def test_it_says_how_many_distinct_sizes_exist(sizes, k, distinct):
    with pytest.raises(InputError, match=f"from {distinct} distinct"):
        cluster(sizes, k)


@pytest.mark.parametrize("count", [300, 40_000])
def test_a_seed_gives_the_same_anchors_in_any_order(count):
    sizes = spread(count)
    first, second = (cluster(each, 5, seed=3, restarts=2) for each in (sizes, sizes[::-1]))
    assert (first.anchors.tolist(), first.avg_iou) == (second.anchors.tolist(), second.avg_iou)
    assert first.avg_iou == pytest.approx(average_iou(sizes, first.anchors))


def test_merging_near_sizes_costs_next_to_nothing(monkeypatch):
    sizes = spread(35_000)
    merged = cluster(sizes, 5, restarts=2).avg_iou
    monkeypatch.setattr(kmeans, "_merged", lambda points, *_: points)
    assert merged > cluster(sizes, 5, restarts=2).avg_iou - 0.001


@given(st.lists(st.tuples(st.floats(1e-6, 1), st.floats(1e-6, 1)), min_size=1, max_size=8), st.sampled_from(METHODS))
def test_an_anchor_for_each_distinct_size_fits_perfectly(sizes, method):
    found = cluster(sizes, len(np.unique(np.float32(sizes), axis=0)), restarts=1, **method)
    assert np.isfinite(found.anchors).all()
    assert found.avg_iou == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"k": 0}, {"seed": -1}, {"sizes": [[0, 1]]}, {"sizes": [[np.nan, 1]]}, {"sizes": [1, 2]}, {"update": "mode"}],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError):
        cluster(**{"sizes": [[1, 1]], "k": 1} | options)


def test_voc_2007(shared, tmp_path_factory):
    dataset = load_dataset(unpack(shared / "data/voc/VOC2007_annotations.tar.gz", tmp_path_factory), "trainval")
    assert len(box_sizes(dataset)) == 12_608
    _, five, _, nine = table = table_1(dataset)
    assert (five.fractions, nine.fractions) == pytest.approx((0.618, 0.688), abs=0.001)
    assert five.direct >= 0.627
    assert nine.direct >= 0.695
    assert [row.pixels for row in table] == pytest.approx([row.paper for row in table], abs=0.015)
    assert all(row.with_difficult < row.paper < row.pixels for row in table)
