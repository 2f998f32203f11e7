import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.samples import random_boxes, spoil
from yolo_engine.ops import reference


def test_values_worked_on_paper(kernels):
    a = np.array([[0, 0, 4, 4]], np.float32)
    b = np.array([[0, 0, 4, 4], [2, 0, 6, 4], [1, 1, 3, 3], [4, 0, 8, 4], [9, 9, 10, 10]], np.float32)
    for implementation in (kernels, reference):
        assert implementation.box_iou(a, b).tolist() == [[1, np.float32(1 / 3), 0.25, 0, 0]]


def test_empty_inverted_and_non_finite_boxes_give_zero(kernels):
    odd = np.array([[1, 1, 1, 1], [4, 4, 0, 0], [4, 0, 0, 4], [np.nan, 0, 4, 4], [0, 0, np.inf, 4]], np.float32)
    every = np.vstack([odd, np.float32([[0, 0, 4, 4]])])
    assert not kernels.box_iou(odd, every).any()
    assert not kernels.box_iou(every, odd).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (1, 1), (9, 7), (5, 16), (130, 17), (300, 1), (3, 4099)])
def test_equals_the_reference_around_vector_and_tile_edges(kernels, rows, columns, dtype):
    rng = np.random.default_rng(rows)
    a, b = random_boxes(rng, 2, rows, dtype=dtype), random_boxes(rng, 2, columns, dtype=dtype)
    np.testing.assert_array_equal(kernels.box_iou(a, b), reference.box_iou(a, b), strict=True)


def test_a_job_large_enough_for_threads(kernels):
    a, b = random_boxes(np.random.default_rng(0), 2, 451)
    np.testing.assert_array_equal(kernels.box_iou(a, b), reference.box_iou(a, b))


def test_leading_axes_broadcast_and_strides_do_not_matter(kernels):
    rng = np.random.default_rng(0)
    a, b = random_boxes(rng, 3, 1, 10)[:, :, ::2], np.asfortranarray(random_boxes(rng, 2, 6))
    result = kernels.box_iou(a, b)
    assert result.shape == (3, 2, 5, 6)
    np.testing.assert_array_equal(result[2, 1], reference.box_iou(a[2, 0], b[1]))


def test_half_precision_is_computed_in_float32(kernels):
    boxes = np.array([[0, 0, 300, 300], [1, 0, 301, 300]], np.float16)
    assert kernels.box_iou(boxes, boxes)[0, 1] == np.float32(299 / 301)


@given(st.integers(0, 2**32), st.integers(0, 40), st.integers(0, 40))
def test_equals_the_reference_on_spoilt_boxes(kernels, seed, rows, columns):
    rng = np.random.default_rng(seed)
    a, b = spoil(rng, random_boxes(rng, rows), 0.1), spoil(rng, random_boxes(rng, columns), 0.1)
    np.testing.assert_array_equal(kernels.box_iou(a, b), reference.box_iou(a, b))
