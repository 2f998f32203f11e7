import colorsys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_engine.ops import reference

sides = st.integers(1, 40)


def picture(seed, height, width, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def test_an_image_of_the_right_size_is_only_scaled(kernels):
    image = picture(0, 9, 17)
    np.testing.assert_array_equal(kernels.preprocess([image], (17, 9))[0], image.transpose(2, 0, 1) / np.float32(255))


def test_corners_line_up(kernels):
    ramp = np.uint8([[[0], [255]]])
    assert kernels.preprocess([ramp], (5, 1)).ravel().tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_the_last_row_is_not_black_as_it_is_in_darknet(kernels):
    assert kernels.preprocess([np.full((452, 4, 3), 255, np.uint8)], (4, 416)).min() > 0.9999


def test_the_letterbox_is_grey_and_an_odd_margin_is_larger_below(kernels):
    white = np.full((2, 8, 1), 255, np.uint8)
    assert kernels.preprocess([white], (4, 4), letterbox=True)[0, 0, :, 0].tolist() == [0.5, 1, 0.5, 0.5]


@given(st.lists(st.tuples(sides, sides), min_size=1, max_size=3), sides, sides, st.sampled_from([3, 1, 4]), st.data())
def test_preprocess_equals_the_reference(kernels, shapes, width, height, channels, data):
    images = [picture(seed, *shape, channels) for seed, shape in enumerate(shapes)]
    options = {name: data.draw(st.booleans()) for name in ("letterbox", "channels_last")}
    batch = kernels.preprocess(images, (width, height), **options)
    np.testing.assert_array_equal(batch, reference.preprocess(images, (width, height), **options), strict=True)
    assert (batch.transpose(0, 2, 3, 1) if options["channels_last"] else batch).flags.c_contiguous


def test_a_job_large_enough_for_threads_given_with_strides(kernels):
    images = [picture(0, 300, 500)[::2, 10:], picture(1, 90, 41, 4)[..., :3]]
    expected = reference.preprocess(images, (416, 417), letterbox=True)
    np.testing.assert_array_equal(kernels.preprocess(images, (416, 417), letterbox=True), expected)


def test_augment_crops_flips_and_fills(cpu_kernels):
    image, out = picture(0, 4, 6), np.empty((3, 2, 4), np.float32)
    cpu_kernels.augment(image, (3, 1, 7, 3), out, flip=True, fill=(0.25, 0.5, 1))
    np.testing.assert_array_equal(out[:, :, 1:], image[1:3, :2:-1].transpose(2, 0, 1) / np.float32(255))
    assert out[:, 0, 0].tolist() == [0.25, 0.5, 1]


@pytest.mark.parametrize("hue", [-0.4, 0.1])
def test_augment_changes_colour_as_the_standard_library_does(cpu_kernels, hue):
    image, out = picture(0, 1, 50), np.empty((3, 1, 50), np.float32)
    cpu_kernels.augment(image, (0, 0, 50, 1), out, hue=hue, saturation=1.3, exposure=1.2)
    colours = [colorsys.rgb_to_hsv(*pixel) for pixel in image[0] / 255]
    expected = np.clip([colorsys.hsv_to_rgb((h + hue) % 1, s * 1.3, v * 1.2) for h, s, v in colours], 0, 1)
    np.testing.assert_allclose(out[:, 0].T, expected, atol=1e-5)


@given(st.integers(0, 2**32), sides, sides, st.sampled_from([3, 1]), st.booleans(), st.booleans())
def test_augment_equals_the_reference(cpu_kernels, seed, width, height, channels, flip, filled):
    rng = np.random.default_rng(seed)
    image, window = picture(seed, *rng.integers(1, 30, 2), channels), np.sort(rng.uniform(-20, 50, (2, 2)), 0).ravel()
    options = {"flip": flip, "fill": rng.random(channels).tolist() if filled else None, "hue": rng.uniform(-1, 1)}
    options |= {"saturation": rng.uniform(0.5, 2), "exposure": rng.uniform(0.5, 2)}
    ours, theirs = np.zeros((2, height + 2, width + 2, channels), np.float32)
    cpu_kernels.augment(image, window.tolist(), ours[1:-1, 1:-1].transpose(2, 0, 1), **options)
    reference.augment(image, window, theirs[1:-1, 1:-1].transpose(2, 0, 1), **options)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)  # the kernel reaches HSV by a shorter formula
