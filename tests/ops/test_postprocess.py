import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.samples import HEADS, raw_input, spoil
from yolo_engine.ops import Head, reference


def assert_same(found, expected):
    np.testing.assert_array_equal(found.counts, expected.counts, strict=True)
    for image in range(len(expected.counts)):
        for ours, theirs in zip(found.image(image), expected.image(image), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def one_yolo_box():
    """A 2 x 2 grid whose lower right cell holds a 20 x 10 box, of class 0 at 0.5 and class 1 at 1."""
    raw = np.zeros((1, 7, 2, 2), np.float32)
    raw[0, 4] = -50
    raw[0, 4:, 1, 1] = 50, 0, 50
    return raw, Head("yolo", 2, ((20.0, 10.0),))


def test_a_yolo_box_worked_on_paper(kernels):
    raw, head = one_yolo_box()
    for implementation in (kernels, reference):
        boxes, scores, class_ids = implementation.postprocess([raw], [head], (64, 64), [(128, 64)]).image(0)
        assert boxes.tolist() == [[76, 43, 116, 53]] * 2
        assert (scores.tolist(), class_ids.tolist()) == ([1, 0.5], [1, 0])


def test_the_letterbox_is_undone_and_clipping_comes_last(kernels):
    raw, head = one_yolo_box()
    arguments = [raw], [head], (64, 64), [(128, 64)]
    assert kernels.decode(*arguments, letterbox=True).image(0)[0][0].tolist() == [76, 54, 116, 74]
    assert kernels.postprocess(*arguments, letterbox=True).image(0)[0][0].tolist() == [76, 54, 116, 64]


def test_scores_must_be_strictly_above_the_threshold(kernels):
    raw, head = one_yolo_box()
    assert kernels.decode([raw], [head], (64, 64), conf=0.5).image(0)[2].tolist() == [1]
    assert kernels.decode([raw], [head], (64, 64), conf=1).counts.tolist() == [0]


def test_the_overlap_threshold_is_rounded_to_float32_as_it_is_not_in_nms(kernels):
    raw = np.float32([[1, 1, 0.5, 0.5, 0.5, 1, 1, 0.5, 0.5, 1, 0.5]])  # the whole image, and half of it
    arguments, threshold = ([raw], [Head("detection", 1, side=1, num=2)], (8, 8)), 0.5 - 1e-12
    boxes, scores, _ = kernels.postprocess(*arguments, iou=threshold).image(0)
    assert (len(boxes), len(kernels.nms(boxes, scores, threshold))) == (2, 1)


def test_the_textbook_read_out_of_yolov1(kernels):
    head = Head("detection", 2, side=1, num=2, sqrt=True)
    raw = np.float32([[0.5, 1, 0.75, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1, 1]])  # classes, confidences, boxes

    def read(**options):
        boxes, scores, class_ids = kernels.decode([raw], [head], (8, 8), **options).image(0)
        return list(zip(boxes[:, 0].tolist(), scores.tolist(), class_ids.tolist(), strict=True))

    assert read() == [(0, 1, 1), (3, 0.75, 1), (0, 0.5, 0), (3, 0.375, 0)]
    assert read(best_class=True) == [(0, 1, 1), (3, 0.75, 1)]
    assert read(best_in_cell=True) == [(0, 1, 1), (0, 0.5, 0)]
    assert read(best_class=True, best_in_cell=True) == [(0, 1, 1)]


def test_a_huge_width_or_a_nan_leaves_good_boxes_alone(kernels):
    raw, head = one_yolo_box()
    clean = kernels.postprocess([raw], [head], (64, 64))
    raw[0, 2:, 0, 0] = 200, 0, 50, 50, 50
    raw[0, :, 0, 1] = np.nan
    raw[0, :, 1, 0] = np.nan, 0, 0, 0, 50, 50, 50
    assert_same(kernels.postprocess([raw], [head], (64, 64)), clean)


@pytest.mark.parametrize("name", HEADS)
def test_decode_equals_the_reference(kernels, name):
    arguments = [raw_input(np.random.default_rng(0), HEADS[name])], [HEADS[name]], (112, 80), [(640, 480), (33, 77)]
    found = kernels.decode(*arguments, conf=0.1)
    assert found.counts.min() > 0
    assert_same(found, reference.decode(*arguments, conf=0.1))


@pytest.mark.parametrize("name", HEADS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    damage=st.sampled_from([lambda rng, raw: raw, spoil, lambda rng, raw: raw.round()]),
    options=st.fixed_dictionaries(
        {
            "conf": st.sampled_from([0.25, 0.5, 0.05, 0.0]),
            "iou": st.sampled_from([0.45, 0.1, 0.0, 1.0]),
            "diou_beta": st.sampled_from([None, 0.6]),
            "max_detections": st.sampled_from([None, None, 5]),
            **dict.fromkeys(["letterbox", "agnostic", "best_class", "best_in_cell", "clip"], st.booleans()),
        }
    ),
)
def test_postprocess_equals_the_reference(kernels, name, seed, damage, options):
    rng, head = np.random.default_rng(seed), HEADS[name]
    outputs = [damage(rng, raw_input(rng, head, 2, *rng.integers(1, most, 2))) for most in (4, 6)]
    arguments = outputs, [head, head], (96, 64), [(500, 375), (31, 200)]
    assert_same(kernels.postprocess(*arguments, **options), reference.postprocess(*arguments, **options))


LAYOUTS = {
    "channels last": lambda raw: np.ascontiguousarray(raw.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2),
    "cropped": lambda raw: raw[:, :, 1:, :-1],
    "every other": lambda raw: raw[::2, :, ::2, ::3],
    "half precision": lambda raw: raw.astype(np.float16),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_a_batch_large_enough_for_threads(kernels, layout):
    raw = LAYOUTS[layout](raw_input(np.random.default_rng(1), HEADS["yolo"], 5, 4, 19))
    arguments = [raw], [HEADS["yolo"]], (304, 64)
    assert_same(kernels.postprocess(*arguments, conf=0.6), reference.postprocess(*arguments, conf=0.6))


def test_an_empty_batch(kernels):
    raw = raw_input(np.random.default_rng(0), HEADS["yolo"], batch=0)
    assert kernels.postprocess([raw], [HEADS["yolo"]], (64, 64)).counts.shape == (0,)


def test_pixels_may_lie_further_apart_than_their_channels(kernels):
    head = Head("yolo", 21, ((20.0, 10.0), (9.0, 30.0)))
    padded = np.full((2, 9, 11, 64), 99, np.float32)
    padded[..., : head.channels] = np.random.default_rng(0).normal(-1, 2, (2, 9, 11, head.channels))
    raw = padded[..., : head.channels].transpose(0, 3, 1, 2)
    expected = reference.postprocess([raw.copy()], [head], (64, 64))
    assert expected.counts.all()
    assert_same(kernels.postprocess([raw], [head], (64, 64)), expected)
