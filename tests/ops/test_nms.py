import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.samples import scene, spoil
from yolo_engine.ops import reference


def both(kernels, boxes, scores, threshold, **options):
    """What the kernel keeps, once the reference has agreed."""
    boxes, scores = np.array(boxes, np.float32).reshape(-1, 4), np.array(scores, np.float32)
    kept = kernels.nms(boxes, scores, threshold, **options)
    np.testing.assert_array_equal(kept, reference.nms(boxes, scores, threshold, **options), strict=True)
    return kept.tolist()


def test_no_boxes_and_one_box(kernels):
    assert both(kernels, [], [], 0.5) == []
    assert both(kernels, [0, 0, 1, 1], [0.1], 0.5) == [0]


def test_a_suppressed_box_suppresses_nothing(kernels):
    chain = [[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]
    assert both(kernels, chain, [0.7, 0.8, 0.9], 0.5) == [2, 0]


def test_overlap_must_be_strictly_above_the_threshold(kernels):
    half = [[0, 0, 2, 2], [0, 0, 2, 1]]
    assert both(kernels, half, [1, 0.5], 0.5) == [0, 1]
    assert both(kernels, half, [1, 0.5], 0.5 - 1e-12) == [0]
    assert both(kernels, [[0, 0, 1, 1]] * 2, [1, 0.5], 1.0) == [0, 1]


def test_equal_scores_keep_input_order(kernels):
    apart = [[3 * i, 0, 3 * i + 2, 2] for i in range(130)]
    assert both(kernels, apart, [0.0, -0.0] * 65, 0.5) == list(range(130))
    assert both(kernels, [[0, 0, 2, 2]] * 300, [0.5] * 300, 0.5) == [0]


def test_non_finite_candidates_are_dropped(kernels):
    boxes = [[0, 0, 2, 2], [0, 0, 2, 2], [0, 0, np.inf, 2], [np.nan, 0, 2, 2], [0, 0, 2, 2]]
    assert both(kernels, boxes, [np.nan, np.inf, 0.9, 0.8, 0.1], 0.5) == [4]


def test_boxes_with_no_area_overlap_nothing(kernels):
    assert both(kernels, [[1, 1, 1, 1], [1, 1, 1, 1], [2, 2, 0, 0], [0, 0, 2, 2]], [4, 3, 2, 1], 0.0) == [0, 1, 2, 3]


def test_diou_spares_a_box_whose_centre_is_apart(kernels):
    pair = [[0, 0, 10, 10], [3, 0, 13, 10]]  # IoU 7/13 = 0.538; the ratio is 9/269, which gives 0.130 at 0.6
    assert both(kernels, pair, [1, 0.5], 0.41, diou_beta=0.6) == [0, 1]
    assert both(kernels, pair, [1, 0.5], 0.40, diou_beta=0.6) == [0]


def test_half_precision_boxes_a_pixel_apart(kernels):
    boxes = np.array([[0, 0, 300, 300], [1, 0, 301, 300]], np.float16)
    assert kernels.nms(boxes, np.array([0.5, 0.9], np.float16), 0.45).tolist() == [1]


def test_float64_stays_float64(kernels):
    boxes = np.array([[0, 0, 1, 1], [2, 0, 3, 1]]) + 1e9
    assert kernels.nms(boxes, np.array([1, 1 + 1e-12]), 0.5).tolist() == [1, 0]
    assert kernels.nms(boxes[[0, 0]], np.array([1.0, 0.5]), 0.5).tolist() == [0]


def test_huge_and_negative_class_ids_stay_apart(kernels):
    classes = np.array([2**62, 2**62 + 1, -(2**63), -1, 2**32, 0, 2**62])
    boxes, scores = np.tile(np.float32([-5, -5, -1, -1]), (7, 1)), np.ones(7, np.float32)
    assert kernels.batched_nms(boxes, scores, classes, 0.5).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [3, 7, 8, 9, 15, 17, 63, 64, 65, 192, 193, 1100])
def test_equals_the_reference_around_vector_edges(kernels, count, dtype):
    boxes, scores, classes = scene(count, count, canvas=10 * count**0.5, dtype=dtype)
    np.testing.assert_array_equal(kernels.nms(boxes, scores, 0.3), reference.nms(boxes, scores, 0.3))
    kept = kernels.batched_nms(boxes, scores, classes, 0.3)
    np.testing.assert_array_equal(kept, reference.batched_nms(boxes, scores, classes, 0.3))


def test_a_job_large_enough_for_threads_given_with_strides(kernels):
    boxes, scores, classes = (array[::2] for array in scene(0, 40_400, canvas=100))
    kept = kernels.batched_nms(boxes, scores, classes, 0.2)
    np.testing.assert_array_equal(kept, reference.batched_nms(boxes, scores, classes, 0.2))


DISTORTIONS = {
    "none": lambda rng, boxes: boxes,
    "whole numbers": lambda rng, boxes: (boxes / 8).round(),
    "far from zero": lambda rng, boxes: boxes + np.float32(3e7),
    "areas that underflow": lambda rng, boxes: boxes * np.float32(1e-24),
    "areas that overflow": lambda rng, boxes: boxes * np.float32(4e17),
    "one line": lambda rng, boxes: boxes * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 0, 1]),
    "nested": lambda rng, boxes: (
        boxes - np.float32([1, 1, 0, 0]) * rng.choice(np.float32([0, 30, 900]), (len(boxes), 1))
    ),
    "spoilt": spoil,
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    threshold=st.sampled_from([0.45, 0.5, 0.1, 0.0, 0.01, 0.9, -0.1]),
    beta=st.sampled_from([None, 0.6, 1.0]),
    cap=st.sampled_from([None, None, 0, 20]),
    per_class=st.booleans(),
)
def test_the_grid_never_hides_an_overlap(kernels, distortion, seed, threshold, beta, cap, per_class):
    rng = np.random.default_rng(seed)
    boxes, scores, classes = scene(seed, rng.integers(200, 500), canvas=rng.choice([60, 200]))
    arguments = DISTORTIONS[distortion](rng, boxes), scores, (classes > 1) * per_class, threshold
    options = {"diou_beta": beta, "max_detections": cap}
    np.testing.assert_array_equal(
        kernels.batched_nms(*arguments, **options), reference.batched_nms(*arguments, **options)
    )


def test_400_000_candidates_give_the_exact_answer(cpu_kernels):
    """Copies of one scene on a lattice, too far apart to touch, must each keep what the scene keeps."""
    boxes, scores, _ = scene(0, 400)
    boxes = boxes.round()
    shifts = np.stack(np.divmod(np.arange(1000), 32) * 2, -1).astype(np.float32) * 1024
    kept = cpu_kernels.nms((boxes + shifts[:, None]).reshape(-1, 4), np.tile(scores, 1000), 0.3)
    expected = np.sort((reference.nms(boxes, scores, 0.3) + 400 * np.arange(1000)[:, None]).ravel())
    np.testing.assert_array_equal(kept, expected[np.argsort(-scores[expected % 400], kind="stable")])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [1, 1e-3, 1e-6, 0])
def test_boxes_rank_by_every_bit_of_their_scores(kernels, spread, dtype):
    """The sort looks at leading bits first, and one far score leaves the others few of those."""
    random = np.random.default_rng(0)
    for count in [*range(2, 70), 255, 257, 1000, 1024, 1025, 4097, 16_384, 16_385]:
        scores = (0.5 + spread * random.random(count)).astype(dtype)
        scores[count // 2] = -1e30
        ranked = kernels.nms(np.zeros((count, 4), dtype), scores, 1.0)
        np.testing.assert_array_equal(ranked, np.argsort(-scores, stable=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("beta", [None, 0.6])
def test_classes_of_every_small_size(kernels, beta, dtype):
    random = np.random.default_rng(0)
    classes = random.permutation(np.repeat(np.arange(170), [*[1] * 100, *range(1, 71)]))
    corners = random.uniform(0, 30, (len(classes), 2))
    arguments = np.hstack([corners, corners + 20]).astype(dtype), random.random(len(classes), dtype), classes, 0.4
    expected = reference.batched_nms(*arguments, diou_beta=beta)
    np.testing.assert_array_equal(kernels.batched_nms(*arguments, diou_beta=beta), expected)
