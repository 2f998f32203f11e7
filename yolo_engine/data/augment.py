"""Darknet's augmentation for detectors: jitter, flip, colour, mosaic, mixup and noise."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from yolo_engine import ops

Span = tuple[float, float]
"""A window's start and end along one axis, in pixels of the image. It may reach outside."""


class Example(NamedTuple):
    """A decoded image and its objects."""

    pixels: np.ndarray  # [h, w, C] uint8
    objects: np.ndarray  # [N, 5] float32: corners as fractions of the image, then the class


class _View(NamedTuple):
    """The part of an image that would fill the network's input."""

    x: Span
    y: Span
    flip: bool


@dataclass(frozen=True)
class Augmentation:
    """How training images are varied. The fields are the cfg's keys."""

    jitter: float = 0.2  # each edge moves in or out by up to this share of the image
    resize: float = 1.0  # and the window zooms by up to this factor; below 1, it only zooms out
    letter_box: bool = False
    flip: bool = True
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    mosaic: bool = False
    mixup: bool = False
    gaussian_noise: float = 0.0  # a deviation, in 8-bit units

    def draw(self, example: Example, another: Callable[[], Example], out: np.ndarray, rng: Random) -> np.ndarray:
        """Fill `out`, float32 [C, H, W], and return its objects [N, 5]. `another` gives a random further example.

        Boxes are clipped to what is shown of their image, and dropped once under a pixel wide or high.
        """
        if self.mosaic and rng.random() < 0.5:
            objects = self._mosaic([example, another(), another(), another()], out, rng)
        else:
            objects = self._whole(example, out, rng)
            if self.mixup and rng.random() < 0.5:
                overlay = np.empty_like(out)
                objects = np.concatenate([objects, self._whole(another(), overlay, rng)])
                out += overlay
                out /= 2
        if self.gaussian_noise and rng.random() < 0.5:
            noise = np.random.default_rng(rng.getrandbits(64)).standard_normal(out.shape, np.float32)
            np.clip(out + noise * (self.gaussian_noise / 255), 0, 1, out=out)
        return objects

    def _whole(self, example: Example, out: np.ndarray, rng: Random) -> np.ndarray:
        return self._paint(example, self._view(example, out, rng), out, rng)

    def _mosaic(self, examples: list[Example], out: np.ndarray, rng: Random) -> np.ndarray:
        """Each quadrant shows the opposite corner of an image, at the scale that it would have alone."""
        _, height, width = out.shape
        cut_x, cut_y = (min(max(round(rng.uniform(0.2, 0.8) * side), 1), side - 1) for side in (width, height))
        found = []
        for index, example in enumerate(examples):
            is_left, is_top = index % 2 == 0, index < 2
            left, right = (0, cut_x) if is_left else (cut_x, width)
            top, bottom = (0, cut_y) if is_top else (cut_y, height)
            view = self._view(example, out, rng)
            x = _end_of(view.x, example.pixels.shape[1], (right - left) / width, far=is_left != view.flip)
            y = _end_of(view.y, example.pixels.shape[0], (bottom - top) / height, far=is_top)
            objects = self._paint(example, _View(x, y, view.flip), out[:, top:bottom, left:right], rng)
            objects[:, :4] = (objects[:, :4] * ([right - left, bottom - top] * 2) + [left, top] * 2) / (
                [width, height] * 2
            )
            found.append(objects)
        return np.concatenate(found)

    def _view(self, example: Example, out: np.ndarray, rng: Random) -> _View:
        height, width = example.pixels.shape[:2]
        zoom = max(self.resize, 1 / self.resize)
        inward = (1 - 1 / zoom) / 2 if self.resize > 1 else 0
        near, far = (rng.uniform((1 - zoom) / 2, inward) for _ in range(2))
        box_width, box_height = float(width), float(height)
        if self.letter_box:
            aspect = out.shape[2] / out.shape[1]
            box_width, box_height = max(width, height * aspect), max(height, width / aspect)

        def span(length: int, boxed: float) -> Span:
            start = length * (near + rng.uniform(-self.jitter, self.jitter)) - (boxed - length) / 2
            end = length * (1 - far - rng.uniform(-self.jitter, self.jitter)) + (boxed - length) / 2
            return start, max(end, start + length / 20)  # a large jitter can make the edges cross

        return _View(span(width, box_width), span(height, box_height), self.flip and rng.random() < 0.5)

    def _paint(self, example: Example, view: _View, out: np.ndarray, rng: Random) -> np.ndarray:
        """Stretch the view over `out`, and return the objects as fractions of `out`."""
        height, width = example.pixels.shape[:2]
        (left, right), (top, bottom) = view.x, view.y
        ops.augment(
            example.pixels,
            (left, top, right, bottom),
            out,
            flip=view.flip,
            hue=rng.uniform(-self.hue, self.hue),
            saturation=random_factor(self.saturation, rng),
            exposure=random_factor(self.exposure, rng),
            fill=_mean_colour(example.pixels),
        )
        objects = example.objects.copy()
        boxes = (objects[:, :4] * ([width, height] * 2) - [left, top] * 2) / ([right - left, bottom - top] * 2)
        if view.flip:
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        objects[:, :4] = boxes.clip(0, 1)
        return objects[((objects[:, 2:4] - objects[:, :2]) * out.shape[:0:-1] >= 1).all(1)]


def random_factor(limit: float, rng: Random) -> float:
    """A factor between 1 and `limit`, or with equal odds its reciprocal."""
    factor = rng.uniform(1, limit)
    return factor if rng.random() < 0.5 else 1 / factor


def _end_of(span: Span, length: int, share: float, far: bool) -> Span:
    """`share` of a span, from its far or near end, moved inward past any padding around the image's `length`."""
    extent = (span[1] - span[0]) * share
    start = min(span[1], length) - extent if far else max(span[0], 0)
    start = min(max(start, span[0]), span[1] - extent)
    return start, start + extent


def _mean_colour(pixels: np.ndarray) -> list[float]:
    """From 0 to 1, estimated on a grid of about 16 x 16 pixels."""
    height, width, channels = pixels.shape
    return (pixels[:: height // 16 + 1, :: width // 16 + 1].reshape(-1, channels).mean(0) / 255).tolist()
