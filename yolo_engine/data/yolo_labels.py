"""YOLO label files: rows of class, centre x, centre y, width and height, in image fractions."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH113, PTH118, PTH122, PTH206

import math
import os
import re
from collections.abc import Sequence
from functools import lru_cache, partial

from yolo_engine.data.labels import LabelCollector, Labels, Problem
from yolo_engine.data.paths import numbered_lines
from yolo_engine.errors import InputError
from yolo_engine.progress import track

_IMAGE_FOLDERS = ("images", "JPEGImages", "raw")


def find_label(image: str) -> str | None:
    """An image's label file: under `labels` in place of a whole folder named `images`, or else beside the image."""
    folder, name = os.path.split(image)
    name = os.path.splitext(name)[0] + ".txt"
    return next((path for place in _label_folders(folder) if os.path.isfile(path := place + name)), None)


@lru_cache(maxsize=256)
def _label_folders(folder: str) -> list[str]:
    parts = folder.split(os.sep)
    swaps = [index for index, part in enumerate(parts) if part in _IMAGE_FOLDERS]
    return [*(os.sep.join([*parts[:i], "labels", *parts[i + 1 :], ""]) for i in reversed(swaps)), folder + os.sep]


def read_labels(images: Sequence[str], names: Sequence[str] | int | None, difficult: Sequence[str] = ()) -> Labels:
    """Read each image's labels. `difficult` is Darknet's parallel list, whose label files hold boxes to ignore."""
    collector = LabelCollector(len(images))
    for index, image in enumerate(track(images, "Reading labels")):
        if file := find_label(image):
            collector.empty += not _read_file(file, index, False, collector)
        else:
            collector.missing.append(image)
    for index, image in enumerate(difficult):
        if file := find_label(image):
            _read_file(file, index, True, collector)
    return collector.finish(names, partial(_locate, images, difficult))


def _locate(images: Sequence[str], difficult: Sequence[str], index: int, place: int) -> str:
    return f"{find_label((difficult if place < 0 else images)[index])}:{abs(place)}"


def _read_file(file: str, index: int, ignored: bool, collector: LabelCollector) -> bool:
    """Add one file's rows, and say whether it had any."""
    collector.files.append(file)
    try:
        lines = list(numbered_lines(file))
    except InputError as error:
        collector.problems.append(Problem.from_error(error, file))
        return True
    for number, line in lines:
        try:
            class_id, box = _parse_row(line)
        except ValueError:
            collector.problems.append(Problem(f"{file}:{number}", _diagnose(line)))
        else:
            collector.add(index, -number if ignored else number, class_id, box, ignored)
    return bool(lines)


def _parse_row(line: str) -> tuple[float, tuple[float, float, float, float]]:
    """The class and corners of a box row, or of the box that encloses a polygon row."""
    class_id, *values = map(float, line.split())
    if len(values) == 4:
        x, y, width, height = values
        return class_id, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if len(values) < 6 or len(values) % 2 or not math.isfinite(sum(values)):
        raise ValueError(line)
    xs, ys = values[::2], values[1::2]
    return class_id, (min(xs), min(ys), max(xs), max(ys))


def _diagnose(line: str) -> str:
    if re.search(r"\s\d+,\d+(\s|$)", line):
        return "the numbers have decimal commas; write them with points, as in 0.5"
    return f"expected five numbers between spaces (class x y width height) or a polygon, found {line[:80]!r}"
