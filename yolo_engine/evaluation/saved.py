"""Reading saved detections: our JSON Lines, COCO results and VOC's comp4 files."""

import math
import operator
import re
from array import array
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.data.coco import parse_json
from yolo_engine.data.labels import MAX_CLASSES
from yolo_engine.data.paths import numbered_lines, visible
from yolo_engine.errors import InputError, notice
from yolo_engine.evaluation import identities
from yolo_engine.evaluation.classes import are_numbers, match_names
from yolo_engine.evaluation.predictions import Predictions, adopt_size
from yolo_engine.files import PathLike, read_text
from yolo_engine.media.images import image_size

_COMP4_STEM = re.compile(r"comp\d+_(?:.*?_)??det_[^_]+_(.+)")
_MALFORMED = (KeyError, TypeError, ValueError, OverflowError, AttributeError)


class _Line(NamedTuple):
    """One image of a JSON Lines file."""

    width: float
    height: float
    rows: np.ndarray  # [N, 6]: corners, score, class


def detection_files(path: Path) -> list[Path]:
    """`path` itself or, for a folder, its comp4 files. If none is named that way, all its .txt files."""
    if not path.is_dir():
        return [path]
    files = visible(path, "*.[tT][xX][tT]")
    if not files:
        raise InputError(f"{path}: found no files such as comp4_det_test_dog.txt")
    return [file for file in files if _COMP4_STEM.fullmatch(file.stem)] or files


def read_detections(path: PathLike, dataset: Dataset) -> Predictions:
    """Read detections on `dataset`. Those on other images, or of classes that it lacks, are left out with a notice."""
    path = Path(path)
    if path.is_dir() or path.suffix.lower() == ".txt":
        predictions = _read_comp4(path, dataset)
    elif (text := read_text(path)).lstrip().startswith("["):
        predictions = _read_coco(text, path, dataset)
    else:
        predictions = _read_json_lines(text, path, dataset)
    return predictions.where((predictions.image_ids >= 0) & (predictions.class_ids >= 0))


def _read_comp4(path: Path, dataset: Dataset) -> Predictions:
    files = detection_files(path)
    names = [unquote(found[1] if (found := _COMP4_STEM.fullmatch(file.stem)) else file.stem) for file in files]
    if len(set(names)) < len(names):
        raise InputError(f"{path} holds more than one file for a class; give each run a folder of its own")
    keys, values, class_ids = [], array("d"), array("q")
    for file, class_id in zip(files, match_names(names, dataset.names).tolist(), strict=True):
        for key, row in _comp4_rows(file):
            keys.append(key)
            values.fromlist(row)
            class_ids.append(class_id)
    rows = np.frombuffer(values).reshape(-1, 5)
    images = _find_images(keys, identities.image_stems(dataset), path, dataset)
    boxes = rows[:, 1:] - (1, 1, 0, 0)  # VOC's corners are 1-based and inclusive
    return Predictions(dataset.names, dataset.image_sizes, images, boxes, rows[:, 0], np.array(class_ids))


def _comp4_rows(file: Path) -> Iterator[tuple[str, list[float]]]:
    for number, line in numbered_lines(file):
        key, *fields = line.rsplit(maxsplit=5)
        try:
            row = list(map(float, fields))
        except ValueError:
            row = []
        if len(row) != 5 or not math.isfinite(sum(row)):
            raise InputError(f"{file}:{number}: expected `image score xmin ymin xmax ymax`, found {line[:80]!r}")
        yield key, row


def _read_coco(text: str, path: Path, dataset: Dataset) -> Predictions:
    class_ids = {category: index for index, category in enumerate(identities.category_ids(dataset, dataset.names))}
    keys, values = [], array("d")
    for place, result in enumerate(parse_json(text, path)):
        try:
            left, top, width, height = result["bbox"]
            values.fromlist([left, top, left + width, top + height, result["score"], result["category_id"]])
            keys.append(str(result["image_id"]))
        except _MALFORMED:
            raise InputError(f"{path}: [{place}] needs image_id, category_id, score and a bbox of 4 numbers") from None
    rows = np.frombuffer(values).reshape(-1, 6)
    if len(broken := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise InputError(f"{path}: [{broken[0]}] holds a value that is not a finite number")
    categories, inverse = np.unique(rows[:, 5], return_inverse=True)
    numbers = np.array([class_ids.get(category, -1) for category in categories.tolist()], np.int64)
    _report_categories(categories[numbers < 0], path, dataset)
    images = _find_images(keys, identities.image_ids(dataset), path, dataset)
    return Predictions(dataset.names, dataset.image_sizes, images, rows[:, :4], rows[:, 4], numbers[inverse])


def _report_categories(unknown: np.ndarray, path: Path, dataset: Dataset) -> None:
    """A category past the dataset's last may be a class that it lacks. Any other shows a different numbering."""
    known = identities.category_ids(dataset, dataset.names)
    if len(unknown) and unknown[0] < max(known):
        raise InputError(
            f"{path}: category_id {unknown[0]:g} is not one of the dataset's, which run from {min(known)} to "
            f"{max(known)}; write the dataset's category ids, not the model's class numbers"
        )
    if len(unknown):
        notice(f"{path}: categories past the dataset's last, {max(known)}, are left out")


def _find_images(keys: Sequence[str], own: Sequence[int | str], path: Path, dataset: Dataset) -> np.ndarray:
    lookup = identities.image_lookup(dataset, own)
    _report_strangers(list(dict.fromkeys(keys)), lookup, path, dataset)
    return np.array([lookup.get(key, -1) for key in keys], np.int64)


def _report_strangers(keys: Sequence[str], known: Container[str], path: Path, dataset: Dataset) -> None:
    strangers = [key for key in keys if key not in known]
    if strangers and len(strangers) == len(keys):
        raise InputError(f"{path}: none of its images, such as {strangers[0]}, is in {dataset}; is --split right?")
    if strangers:
        notice(f"{path}: {len(strangers)} of its images, such as {strangers[0]}, are not in {dataset} and are left out")


def _read_json_lines(text: str, path: Path, dataset: Dataset) -> Predictions:
    lines, model_names = _parse_lines(text, path)
    positions = identities.match_sources(lines, dataset)
    _report_strangers(list(lines), positions, path, dataset)
    sizes = dataset.labels.image_sizes.copy()
    for source, index in positions.items():
        width, height, rows = lines[source]
        rows[:, :4] *= adopt_size(sizes, index, width, height)
    if absent := sorted(set(range(len(dataset))) - set(positions.values())):
        notice(f"{path} lacks {len(absent)} images, such as {dataset.paths[absent[0]]}; their objects count as missed")
    for index in np.flatnonzero(sizes[:, 0] == 0):
        sizes[index] = 1
        with suppress(InputError):  # with no detections, the size matters only to COCO's size ranges
            sizes[index] = image_size(dataset.paths[index])

    rows = np.concatenate([lines[source].rows for source in positions])
    images = np.repeat(list(positions.values()), [len(lines[source].rows) for source in positions])
    names, numbers = _match_seen_classes(model_names, path, dataset)
    return Predictions(names, sizes, images, rows[:, :4], rows[:, 4], numbers[rows[:, 5].astype(np.int64)])


def _parse_lines(text: str, path: Path) -> tuple[dict[str, _Line], dict[int, str]]:
    """Each source's detections, and the name of each class that occurs."""
    lines: dict[str, _Line] = {}
    names: dict[int, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        record = parse_json(line, path, number)
        try:
            source, parsed = str(record["source"]), _parse_record(record, names)
        except _MALFORMED:
            raise InputError(
                f"{path}:{number}: expected a line from `detect --json`: source, width, height, "
                "and detections that each have a box, a score and a class_id"
            ) from None
        if source in lines:
            raise InputError(f"{path}:{number}: a second line for {source}; keep one line for each image")
        lines[source] = parsed
    if not lines:
        raise InputError(f"{path}: the file is empty")
    return lines, names


def _parse_record(record: dict[str, Any], names: dict[int, str]) -> _Line:
    width, height, found = float(record["width"]), float(record["height"]), record["detections"]
    rows = np.array([[*each["box"], each["score"], each["class_id"]] for each in found], float).reshape(len(found), 6)
    classes = {operator.index(each["class_id"]): str(each.get("name") or each["class_id"]) for each in found}
    if not (width > 0 and height > 0 and np.isfinite(rows).all() and all(0 <= n < MAX_CLASSES for n in classes)):
        raise ValueError(record)
    names.update(classes)
    return _Line(width, height, rows)


def _match_seen_classes(seen: dict[int, str], path: Path, dataset: Dataset) -> tuple[Sequence[str], np.ndarray]:
    """As `match_classes`, for a model of which only the classes that it detected are known."""
    model = [seen.get(number, str(number)) for number in range(max(len(dataset.names), max(seen, default=0) + 1))]
    numbers = np.arange(len(model))
    if are_numbers(dataset.names):
        return model, numbers
    if not are_numbers(model):
        numbers[list(seen)] = match_names(list(seen.values()), dataset.names)
    elif len(model) > len(dataset.names):
        raise InputError(f"{path}: class {len(model) - 1} has no name and is past the dataset's last; use --names")
    elif seen:
        notice(f"{path} names no classes, so they are matched by number")
    return dataset.names, numbers
