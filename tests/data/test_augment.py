from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_engine.data.augment import Augmentation, Example


def example():
    """A red rectangle, off centre, on blue."""
    pixels = np.full((60, 120, 3), (0, 0, 255), np.uint8)
    pixels[12:36, 18:66] = (255, 0, 0)
    return Example(pixels, np.array([[0.15, 0.2, 0.55, 0.6, 3]], np.float32))


def draw(seed, **settings):
    out = np.full((3, 64, 96), np.nan, np.float32)
    return out, Augmentation(**settings).draw(example(), example, out, Random(seed))


@given(
    seed=st.integers(0, 10**6),
    jitter=st.sampled_from([0, 0.3]),
    resize=st.sampled_from([1, 1.5, 0.6]),
    mosaic=st.booleans(),
    letter_box=st.booleans(),
)
def test_boxes_cover_their_objects_and_nothing_else(seed, **settings):
    out, objects = draw(seed, **settings)
    assert np.isfinite(out).all() and (objects[:, 4] == 3).all()
    red, covered = out[0] > 0.5, np.zeros((64, 96), bool)
    for left, top, right, bottom in (objects[:, :4] * [96, 64, 96, 64]).round().astype(int):
        assert red[top + 1 : bottom - 1, left + 1 : right - 1].all()
        covered[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
    stray = red & ~covered  # slivers under a pixel wide lose their boxes
    assert not (stray[1:, 1:] & stray[:-1, 1:] & stray[1:, :-1] & stray[:-1, :-1]).any()


def test_flip_is_even_odds_and_can_be_turned_off():
    lefts = [round(float(draw(seed, jitter=0)[1][0, 0]), 2) for seed in range(100)]
    assert set(lefts) == {0.15, 0.45} and 35 < lefts.count(0.15) < 65
    assert all(draw(seed, jitter=0, flip=False)[1][0, 0] == pytest.approx(0.15) for seed in range(10))


def test_letter_box_keeps_an_objects_shape():
    left, top, right, bottom = draw(0, jitter=0, letter_box=True)[1][0, :4] * [96, 64, 96, 64]
    assert (right - left) / (bottom - top) == pytest.approx(2)


@pytest.mark.parametrize("key", ["mosaic", "mixup"])
def test_some_images_are_made_of_several(key):
    assert 10 < sum(len(draw(seed, **{key: True})[1]) > 1 for seed in range(60)) < 45


@pytest.mark.parametrize("settings", [{"hue": 0.1}, {"saturation": 2}, {"exposure": 2}, {"gaussian_noise": 30}])
def test_colour_changes_leave_the_boxes_and_stay_in_range(settings):
    pairs = [(draw(seed), draw(seed, **settings)) for seed in range(8)]
    assert any(not np.allclose(plain[0], varied[0], atol=0.02) for plain, varied in pairs)
    assert all(
        (plain[1] == varied[1]).all() and 0 <= varied[0].min() <= varied[0].max() <= 1 for plain, varied in pairs
    )


def test_a_jitter_that_crosses_the_edges_still_gives_sound_boxes():
    boxes = np.concatenate([draw(seed, jitter=1)[1] for seed in range(50)])[:, :4]
    assert (boxes[:, 2:] > boxes[:, :2]).all() and boxes.min() >= 0 and boxes.max() <= 1
