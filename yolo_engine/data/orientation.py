"""Holding the sizes that labels state against the images, and turning labels with a turned photograph."""

import os
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image

from yolo_engine.data.problems import Problem
from yolo_engine.errors import InputError
from yolo_engine.media.images import image_size
from yolo_engine.progress import track

UPRIGHT = 1
_SHAPE_SLACK = 0.02  # a resized copy of an image keeps its shape to within this, and a pixel
# The EXIF orientations that swap the sides, and whether each then mirrors x and y.
_MIRRORS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def same_shape(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether one width and height could be a resized copy of the other."""
    return abs(first[0] / first[1] * second[1] / second[0] - 1) <= max(_SHAPE_SLACK, 1 / max(min(*first, *second), 4))


def find_turns(images: Sequence[str], stated_sizes: np.ndarray) -> tuple[np.ndarray, list[Problem]]:
    """Each image's EXIF orientation if it was labelled as stored, else `UPRIGHT`; and those of another shape."""
    turns, problems = np.full(len(images), UPRIGHT, np.int8), []
    present = [index for index in np.flatnonzero(stated_sizes[:, 0]).tolist() if os.path.isfile(images[index])]  # noqa: PTH113
    for index in track(present, "Reading image sizes"):
        try:
            size = image_size(images[index])
        except InputError:  # reported by whatever needs the image
            continue
        stated = tuple(stated_sizes[index].tolist())
        if stated == size or (same_shape(stated, size) and stated != size[::-1]):
            continue
        if same_shape(stated, size[::-1]) and (orientation := _orientation(images[index])) in _MIRRORS:
            turns[index] = orientation
        elif not same_shape(stated, size):
            message = f"is {size[0]} x {size[1]} upright, but labelled as {stated[0]:g} x {stated[1]:g}"
            problems.append(Problem(images[index], f"{message}; restore the image, or correct its labels and size"))
    return turns, problems


def turn_boxes(boxes: np.ndarray, turns: np.ndarray, sizes: np.ndarray | int = 1, *, back: bool = False) -> np.ndarray:
    """Corners on stored pixels as corners on upright images of `sizes`, or `back`. There is a turn for each box."""
    boxes, sizes = boxes.copy(), np.broadcast_to(sizes, (len(boxes), 2))
    for orientation, mirrors in _MIRRORS.items():
        rows = turns == orientation
        part = boxes[rows] if back else boxes[rows][:, [1, 0, 3, 2]]
        for axis in np.flatnonzero(mirrors):
            part[:, [axis, axis + 2]] = sizes[rows, axis, None] - part[:, [axis + 2, axis]]
        boxes[rows] = part[:, [1, 0, 3, 2]] if back else part
    return boxes


def _orientation(path: str) -> int:
    try:
        with Image.open(path) as image:
            return image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    except OSError, SyntaxError, ValueError:
        return UPRIGHT
