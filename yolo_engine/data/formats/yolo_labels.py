"""YOLO label files: rows of class, centre x, centre y, width and height, in image fractions."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH120, PTH123

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from yolo_engine.data.annotation_files import coco_file_for
from yolo_engine.data.class_lists import Renumbering
from yolo_engine.data.descriptions import ClassList
from yolo_engine.data.duplicates import same_picture
from yolo_engine.data.label_files import find_label, holds_labels, label_paths, labels_without_image, misplaced_labels
from yolo_engine.data.labels import LabelCollector, Labels
from yolo_engine.data.limits import MAX_SMALL_FILE, refuse_large, too_large
from yolo_engine.data.paths import without_suffix
from yolo_engine.data.problems import Problem, refuse
from yolo_engine.errors import InputError
from yolo_engine.files import read_text
from yolo_engine.progress import track

_WHERE = "an image's labels are in a .txt of its name, beside it or in a `labels` folder that mirrors `images`"


def read_labels(
    images: Sequence[str],
    classes: ClassList | int | None,
    difficult: Sequence[str] = (),
    renumberings: Mapping[str, Renumbering] | None = None,
    top: Path | None = None,
) -> Labels:
    """Read each image's labels.

    `difficult` is Darknet's parallel list, whose label files hold boxes to ignore. `renumberings` are by the folder
    of an image. If most images have no labels, `top` is searched for them.
    """
    collector = LabelCollector(images)
    for index, image in enumerate(track(images, "Reading labels")):
        renumbering = renumberings.get(os.path.dirname(image)) if renumberings else None
        rows = _read_file(image, index, False, renumbering, collector)
        collector.empty += rows == 0
        if rows is None:
            collector.missing.append(image)
    for index, image in enumerate(difficult):
        _read_file(image, index, True, None, collector)
    collector.problems += _other_formats(collector.missing, images)
    collector.problems += _shared_labels(images)
    unmatched = labels_without_image(images, collector.files)
    if top and collector.most_are_missing:
        unmatched = sorted({*unmatched, *misplaced_labels(collector.missing, top)})
    collector.note_unmatched(unmatched, _WHERE)
    names = classes.names if isinstance(classes, ClassList) else classes
    return collector.finish(names, partial(_locate, images, difficult))


def read_label_file(file: Path, names: Sequence[str]) -> Labels:
    """The labels in one file, which is refused if any is faulty."""
    refuse_large(file, MAX_SMALL_FILE)
    collector = LabelCollector([str(file)])
    _read_rows(read_text(file), str(file), 0, False, None, collector)
    labels = collector.finish(names, lambda _, line: f"{file}:{line}")
    refuse(labels.problems)
    return labels


def _other_formats(unlabelled: Sequence[str], images: Sequence[str]) -> Iterator[Problem]:
    """labelImg changes its format at one click, and merged folders may come from different tools."""
    folders = {os.path.dirname(image): image for image in unlabelled}
    labelled = set(map(os.path.dirname, set(images).difference(unlabelled))) if folders else set()
    for folder in sorted(folders.keys() - labelled) if labelled else ():
        if listing := coco_file_for(folders[folder]):
            message = f"holds COCO labels for {folder}, but the other images have YOLO labels; save all in one format"
            yield Problem(str(listing), message)
    for image in unlabelled:
        if holds_labels(file := without_suffix(image) + ".xml"):
            yield Problem(file, "holds VOC labels, but the other images have YOLO labels; save all in one format")


def _shared_labels(images: Sequence[str]) -> Iterator[Problem]:
    first: dict[str, str] = {}
    for image in images:
        if (twin := first.setdefault(image.rpartition(".")[0], image)) != image and find_label(image):
            if same_picture(image, twin):
                yield Problem(image, f"is a copy of {twin}, and counts as another image", False)
            else:
                yield Problem(image, f"would share its label file with {twin}; rename one of the two")


def _locate(images: Sequence[str], difficult: Sequence[str], index: int, place: int) -> str:
    return f"{find_label((difficult if place < 0 else images)[index])}:{abs(place)}"


def _read_file(
    image: str, index: int, ignored: bool, renumbering: Renumbering | None, collector: LabelCollector
) -> int | None:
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
        return _read_rows(text, file, index, ignored, renumbering, collector)
    return None


def _read_rows(
    text: str, file: str, index: int, ignored: bool, renumbering: Renumbering | None, collector: LabelCollector
) -> int:
    rows = 0
    for number, line in enumerate(text.splitlines(), 1):
        if fields := line.split():
            rows += 1
            try:
                class_id, box = _parse_row(fields)
                class_id = _renumbered(class_id, renumbering) if renumbering else class_id
            except InputError as error:
                collector.problems.append(Problem(f"{file}:{number}", str(error)))
            except ValueError:
                collector.problems.append(Problem(f"{file}:{number}", _diagnose(line.strip())))
            else:
                collector.add(index, -number if ignored else number, class_id, box, ignored)
    return rows


def _renumbered(class_id: float, renumbering: Renumbering) -> int:
    (file, names), numbers = renumbering
    if not (class_id.is_integer() and 0 <= class_id < len(names)):
        raise InputError(f"class {class_id:g} is not one of the {len(names)} in {file}; classes count from 0")
    if numbers[int(class_id)] < 0:
        name = names[int(class_id)]
        raise InputError(f"class {class_id:g} is {name!r} in {file}, which the dataset's names lack; make them agree")
    return numbers[int(class_id)]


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
