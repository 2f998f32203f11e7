"""COCO annotation files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.labels import LabelCollector, Labels, Problem
from yolo_engine.errors import InputError
from yolo_engine.files import read_text

Record = dict[str, Any]


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Parse text that starts at `first_line` of `path`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{first_line + error.lineno - 1}: not valid JSON: {error.msg}") from None


def splits(path: Path) -> Splits:
    """A COCO file is one split."""
    return {None: partial(_open, path)}


def _open(path: Path) -> Dataset:
    document = parse_json(read_text(path), path)
    try:
        images = sorted(document["images"], key=lambda image: image["id"])  # the COCO API breaks ties in this order
        annotations = list(document.get("annotations", []))
        categories = sorted((int(category["id"]), str(category["name"])) for category in document["categories"])
        image_ids = [image["id"] for image in images]
        files = [image.get("file_name", f"{image['id']}.jpg").replace("\\", "/") for image in images]
        sizes = np.array([(image["width"], image["height"]) for image in images], float).reshape(-1, 2)
        repeats = len(set(image_ids)) < len(image_ids) or len(dict(categories)) < len(categories)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path}: not COCO annotations, which have `images` (id, file_name, width, height), "
            "`categories` (id, name) and `annotations`"
        ) from None
    if repeats:
        raise InputError(f"{path}: two images or two categories have one id; give each its own")
    if not images:
        raise InputError(f"{path}: lists no images")
    if len(unsized := np.flatnonzero(~(np.isfinite(sizes) & (sizes > 0)).all(1))):
        raise InputError(f"{path}: image {image_ids[unsized[0]]} needs a width and a height above 0")
    folder = _image_folder(path.absolute(), files)
    labels = _read(path, annotations, image_ids, sizes, categories)  # now, so that the masks need not be kept
    paths = [str(folder / file) for file in files]
    return Dataset(path, "coco", paths, partial(replace, labels), (), image_ids, [number for number, _ in categories])


def _image_folder(path: Path, files: Sequence[str]) -> Path:
    """Look beside the file and one folder up: in `val2017` for instances_val2017.json, in `images`, and so on."""
    split = path.stem.rpartition("_")[2]
    inner = (split, f"images/{split}", f"{split}/images", "", "images", "data", "JPEGImages")
    folders = [base / name for base in (path.parent, path.parent.parent) for name in inner]
    return next((folder for file in files[:20] for folder in folders if (folder / file).is_file()), path.parent)


def _read(
    path: Path,
    annotations: Sequence[Record],
    image_ids: Sequence[int | str],
    sizes: np.ndarray,
    categories: Sequence[tuple[int, str]],
) -> Labels:
    collector, locate = LabelCollector(len(image_ids)), partial(_locate, path)
    collector.image_sizes[:] = sizes
    positions = {image_id: index for index, image_id in enumerate(image_ids)}
    class_ids = {category: index for index, (category, _) in enumerate(categories)}
    labelled = set()
    for place, annotation in enumerate(annotations):
        try:
            image, class_id = positions[annotation["image_id"]], class_ids[annotation["category_id"]]
            labelled.add(image)
            left, top, width, height = map(float, annotation["bbox"])
            crowd, area = bool(int(annotation.get("iscrowd") or 0)), float(annotation.get("area") or np.nan)
        except (KeyError, TypeError, ValueError):
            message = "needs an image_id and a category_id that the file lists, and a bbox of four numbers"
            collector.problems.append(Problem(locate(0, place), message))
        else:
            collector.add(image, place, class_id, (left, top, left + width, top + height), crowd, area)
    collector.empty = len(image_ids) - len(labelled)
    return collector.finish([name for _, name in categories], locate)


def _locate(path: Path, image: int, place: int) -> str:
    """COCO files are usually one line long, so the place in the list stands in for a line."""
    return f"{path}: annotations[{place}]"
