"""Reading saved detections: our JSON Lines, COCO results and VOC's comp4 files."""

import math
import re
from array import array
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import numpy as np
from msgspec import Meta, Struct

from yolo_engine.data import Dataset
from yolo_engine.data.classes import are_numbers, by_name, canonical
from yolo_engine.data.json_files import parse_json, read_json_text
from yolo_engine.data.labels import MAX_CLASSES
from yolo_engine.data.paths import numbered_lines, visible
from yolo_engine.errors import InputError, notice
from yolo_engine.evaluation.category_ids import Numbering, read_categories
from yolo_engine.evaluation.class_matching import match_detected
from yolo_engine.evaluation.image_ids import image_ids, image_lookup, image_stems, match_sources
from yolo_engine.evaluation.predictions import Predictions, reconcile_sizes
from yolo_engine.files import PathLike

_COMP4_STEM = re.compile(r"comp\d+_(?:.*?_)??det_[^_]+_(.+)")
_FARTHEST = 1e12  # pixels; it keeps areas finite
_Number = Annotated[float, Meta(gt=-_FARTHEST, lt=_FARTHEST)]
_Side = Annotated[float, Meta(ge=1, lt=1e9)]


class _Result(Struct, gc=False):
    image_id: int | str
    category_id: Annotated[int, Meta(ge=-(2**53), le=2**53)]
    bbox: tuple[_Number, _Number, _Number, _Number]
    score: _Number


class _Detection(Struct, gc=False):
    box: tuple[_Number, _Number, _Number, _Number]
    score: _Number
    class_id: Annotated[int, Meta(ge=0, lt=MAX_CLASSES)]
    name: str | None = None


class _Line(Struct):
    source: str
    width: _Side
    height: _Side
    detections: list[_Detection]


def detection_files(path: Path) -> list[Path]:
    """`path` itself or, for a folder, its comp4 files. If none is named that way, all its .txt files."""
    if not path.is_dir():
        return [path]
    files = visible(path, "*.[tT][xX][tT]")
    if not files:
        raise InputError(f"{path}: found no files such as comp4_det_test_dog.txt")
    return [file for file in files if _COMP4_STEM.fullmatch(file.stem)] or files


def read_detections(
    path: PathLike, dataset: Dataset, names: Sequence[str] | None = None, numbering: Numbering | None = None
) -> Predictions:
    """Read detections on `dataset`. Those on other images, or of classes that it lacks, are left out with a notice.

    `names` are the model's, for a file that only numbers its classes. `numbering` is that of COCO results.
    """
    path = Path(path)
    if path.is_dir() or path.suffix.lower() == ".txt":
        predictions = _read_comp4(path, dataset)
    elif (text := read_json_text(path)).lstrip().startswith("["):
        results = _read_coco(text, path, dataset)
        names, class_ids = read_categories(results, dataset, path, names, numbering)
        predictions = replace(results, names=names, class_ids=class_ids)
    else:
        predictions = _read_json_lines(text, path, dataset, names)
    return predictions.where((predictions.image_ids >= 0) & (predictions.class_ids >= 0))


def _read_comp4(path: Path, dataset: Dataset) -> Predictions:
    files = detection_files(path)
    names = [unquote(found[1] if (found := _COMP4_STEM.fullmatch(file.stem)) else file.stem) for file in files]
    if len(set(names)) < len(names):
        raise InputError(f"{path} holds more than one file for a class; give each run a folder of its own")
    keys, values, class_ids = [], array("d"), array("q")
    for file, class_id in zip(files, match_detected(names, dataset.names).tolist(), strict=True):
        for key, row in _comp4_rows(file):
            keys.append(key)
            values.fromlist(row)
            class_ids.append(class_id)
    rows = np.frombuffer(values).reshape(-1, 5)
    images = _find_images(keys, image_stems(dataset), path, dataset)
    boxes = rows[:, 1:] - (1, 1, 0, 0)  # VOC's corners are 1-based and inclusive
    return Predictions(dataset.names, dataset.image_sizes, images, boxes, rows[:, 0], np.array(class_ids)).turned(
        dataset
    )


def _comp4_rows(file: Path) -> Iterator[tuple[str, list[float]]]:
    for number, line in numbered_lines(file):
        key, *fields = line.rsplit(maxsplit=5)
        try:
            row = list(map(float, fields))
        except ValueError:
            row = []
        if len(row) != 5 or not math.hypot(*row) < _FARTHEST:
            raise InputError(f"{file}:{number}: expected `image score xmin ymin xmax ymax`, found {line[:80]!r}")
        yield key, row


def _read_coco(text: str, path: Path, dataset: Dataset) -> Predictions:
    """The results, with their category ids in place of classes."""
    results = parse_json(text, list[_Result], "COCO results", path)
    boxes, scores = _corners(result.bbox for result in results), np.array([result.score for result in results])
    boxes[:, 2:] += boxes[:, :2]
    keys = [str(result.image_id) for result in results]
    categories = np.array([result.category_id for result in results], np.int64)
    images = _find_images(keys, image_ids(dataset), path, dataset)
    return Predictions(dataset.names, dataset.image_sizes, images, boxes, scores, categories).turned(dataset)


def _corners(boxes: Iterable[Sequence[float]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(boxes), float).reshape(-1, 4)


def _find_images(keys: Sequence[str], own: Sequence[int | str], path: Path, dataset: Dataset) -> np.ndarray:
    lookup = image_lookup(dataset, own)
    _report_strangers(list(dict.fromkeys(keys)), lookup, path, dataset)
    return np.array([lookup.get(key, -1) for key in keys], np.int64)


def _report_strangers(keys: Sequence[str], known: Container[str], path: Path, dataset: Dataset) -> None:
    strangers = [key for key in keys if key not in known]
    if strangers and len(strangers) == len(keys):
        raise InputError(f"{path}: none of its images, such as {strangers[0]}, is in {dataset}; is --split right?")
    if strangers:
        notice(f"{path}: {len(strangers)} of its images, such as {strangers[0]}, are not in {dataset} and are left out")


def _read_json_lines(text: str, path: Path, dataset: Dataset, model: Sequence[str] | None) -> Predictions:
    lines = _parse_lines(text, path)
    positions = match_sources(lines, dataset)
    _report_strangers(list(lines), positions, path, dataset)
    if absent := sorted(set(range(len(dataset))) - set(positions.values())):
        notice(f"{path} lacks {len(absent)} images, such as {dataset.paths[absent[0]]}; their objects count as missed")
    seen = {index: (lines[source].width, lines[source].height) for source, index in positions.items()}
    sizes, scales = reconcile_sizes(dataset, seen, measure=True)

    found = [each for source in positions for each in lines[source].detections]
    images = np.repeat(list(positions.values()), [len(lines[source].detections) for source in positions])
    names, numbers = _match_seen_classes(_seen_classes(found, path, model or ()), path, dataset)
    boxes, scores = _corners(each.box for each in found) * scales[images], np.array([each.score for each in found])
    return Predictions(names, sizes, images, boxes, scores, numbers[[each.class_id for each in found]])


def _parse_lines(text: str, path: Path) -> dict[str, _Line]:
    lines: dict[str, _Line] = {}
    for number, written in enumerate(text.split("\n"), 1):
        if written.strip():
            line = parse_json(written, _Line, "a line from `detect --json`", path, number)
            if lines.setdefault(line.source, line) is not line:
                raise InputError(f"{path}:{number}: a second line for {line.source}; keep one line for each image")
    if not lines:
        raise InputError(f"{path}: the file is empty")
    return lines


def _seen_classes(found: Sequence[_Detection], path: Path, model: Sequence[str]) -> dict[int, str | None]:
    seen: dict[int, str | None] = {}
    for class_id, name in dict.fromkeys((each.class_id, each.name) for each in found):
        if name in (None, str(class_id)) and class_id < len(model):
            name = model[class_id]
        if name and (earlier := seen.get(class_id)) and canonical(earlier) != canonical(name):
            raise InputError(f"{path}: class {class_id} is both {earlier!r} and {name!r}; keep one model to a file")
        seen[class_id] = name or seen.get(class_id)
    return seen


def _match_seen_classes(seen: dict[int, str | None], path: Path, dataset: Dataset) -> tuple[Sequence[str], np.ndarray]:
    """As `match_classes`, for a model of which only the classes that it detected are known."""
    model = [seen.get(number) or str(number) for number in range(max(len(dataset.names), max(seen, default=0) + 1))]
    numbers = np.arange(len(model))
    named = by_name(model, dataset.classes)
    if are_numbers(dataset.names) and not named:
        return model, numbers
    if named and (not are_numbers(model) or all(seen.values())):
        if nameless := [number for number, name in seen.items() if not name]:
            raise InputError(f"{path}: class {nameless[0]} has no name, though others have; name all or none")
        numbers[list(seen)] = match_detected([model[number] for number in seen], dataset.names)
    elif len(model) > len(dataset.names):
        raise InputError(f"{path}: class {len(model) - 1} has no name and is past the dataset's last; use --names")
    elif seen:
        notice(f"{path} names no classes, so they are matched by number")
    return dataset.names, numbers
