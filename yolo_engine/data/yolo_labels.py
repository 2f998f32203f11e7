"""YOLO label files: rows of class, centre x, centre y, width and height, in image fractions."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH118, PTH123, PTH206

import math
import os
import re
from collections.abc import Sequence
from functools import lru_cache, partial

from yolo_engine.data.labels import LabelCollector, Labels, Problem
from yolo_engine.data.limits import MAX_SMALL_FILE, too_large
from yolo_engine.progress import track

_IMAGE_FOLDERS = ("images", "JPEGImages", "raw")


def find_label(image: str) -> str | None:
    """An image's label file: under `labels` in place of a whole folder named `images`, or else beside the image."""
    return next(filter(os.path.isfile, label_paths(image)), None)


def label_paths(image: str) -> list[str]:
    folder, _, name = image.rpartition(os.sep)
    stem = name.rpartition(".")[0]
    return [f"{place}{stem}.{suffix}" for suffix in ("txt", "TXT") for place in _label_folders(folder)]


@lru_cache(maxsize=256)
def _label_folders(folder: str) -> list[str]:
    parts = folder.split(os.sep)
    swaps = [index for index, part in enumerate(parts) if part in _IMAGE_FOLDERS]
    return [*(os.sep.join([*parts[:i], "labels", *parts[i + 1 :], ""]) for i in reversed(swaps)), folder + os.sep]


def read_labels(images: Sequence[str], names: Sequence[str] | int | None, difficult: Sequence[str] = ()) -> Labels:
    """Read each image's labels. `difficult` is Darknet's parallel list, whose label files hold boxes to ignore."""
    collector = LabelCollector(len(images))
    for index, image in enumerate(track(images, "Reading labels")):
        rows = _read_file(image, index, False, collector)
        collector.empty += rows == 0
        if rows is None:
            collector.missing.append(image)
    for index, image in enumerate(difficult):
        _read_file(image, index, True, collector)
    return collector.finish(names, partial(_locate, images, difficult))


def _locate(images: Sequence[str], difficult: Sequence[str], index: int, place: int) -> str:
    return f"{find_label((difficult if place < 0 else images)[index])}:{abs(place)}"


def _read_file(image: str, index: int, ignored: bool, collector: LabelCollector) -> int | None:
    """Add an image's rows and count them, faulty or not. None if it has no label file."""
    for file in label_paths(image):
        try:
            with open(file, "rb", buffering=0) as stream:  # a third of `read_text`'s time on files so small
                if (size := os.fstat(stream.fileno()).st_size) > MAX_SMALL_FILE:
                    collector.problems.append(Problem(file, too_large(size, MAX_SMALL_FILE)))
                    return 1
                text = stream.read().decode("utf-8").removeprefix("\ufeff")
        except FileNotFoundError, NotADirectoryError:
            continue
        except (OSError, UnicodeDecodeError) as error:
            collector.problems.append(
                Problem(file, getattr(error, "strerror", "this is not UTF-8 text; save the file as UTF-8"))
            )
            return 1
        collector.files.append(file)
        return _read_rows(text, file, index, ignored, collector)
    return None


def _read_rows(text: str, file: str, index: int, ignored: bool, collector: LabelCollector) -> int:
    rows = 0
    for number, line in enumerate(text.splitlines(), 1):
        if fields := line.split():
            rows += 1
            try:
                class_id, box = _parse_row(fields)
            except ValueError:
                collector.problems.append(Problem(f"{file}:{number}", _diagnose(line.strip())))
            else:
                collector.add(index, -number if ignored else number, class_id, box, ignored)
    return rows


def _parse_row(fields: list[str]) -> tuple[float, tuple[float, float, float, float]]:
    """The class and corners of a box row, or of the box that encloses a polygon row."""
    class_id, *values = map(float, fields)
    if len(values) == 4:
        x, y, width, height = values
        return class_id, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if len(values) < 6 or len(values) % 2 or not math.isfinite(sum(values)):
        raise ValueError(fields)
    xs, ys = values[::2], values[1::2]
    return class_id, (min(xs), min(ys), max(xs), max(ys))


def _diagnose(line: str) -> str:
    if re.search(r"\s\d+,\d+(\s|$)", line):
        return "the numbers have decimal commas; write them with points, as in 0.5"
    if len(line.split()) == 6:
        return "has six columns, but a label has five (class x y width height); remove the score or track id"
    return f"expected five numbers between spaces (class x y width height) or a polygon, found {line[:80]!r}"
