"""COCO annotation files."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.json_files import parse_json, read_json_text
from yolo_engine.data.labels import LabelCollector, Labels, Problem
from yolo_engine.data.paths import split_folders, visible
from yolo_engine.errors import InputError

Side = Annotated[float, Meta(ge=1, lt=1e9)]


class _Image(Struct):
    id: int | str
    width: Side
    height: Side
    file_name: str = ""


class _Category(Struct):
    id: int
    name: str | int


class _Annotation(Struct, gc=False):
    """Untyped, so that every faulty one is reported and not just the first."""

    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = None


class _Document(Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: tuple[_Annotation, ...] = ()


def splits(path: Path) -> Splits:
    """A COCO file is one split."""
    return {None: partial(_open, path)}


def folder_splits(folder: Path) -> Splits:
    """COCO's own `annotations/instances_SPLIT.json`, or Roboflow's `SPLIT/_annotations.coco.json`.

    Nothing if the folder has neither, or has YOLO labels as well.
    """
    files = {
        file.stem.removeprefix("instances_"): file for file in visible(folder / "annotations", "instances_?*.json")
    }
    files |= {place.name: file for place in split_folders(folder) for file in place.glob("_annotations.coco.json")}
    return {} if (folder / "labels").is_dir() else {name: partial(_open, file) for name, file in files.items()}


def _open(path: Path) -> Dataset:
    document = parse_json(read_json_text(path), _Document, "COCO annotations", path)
    # The COCO API breaks ties between scores in the order of the images' ids.
    images = sorted(document.images, key=lambda image: (isinstance(image.id, str), image.id))
    categories = sorted(document.categories, key=lambda category: category.id)
    image_ids, category_ids = [image.id for image in images], [category.id for category in categories]
    for what, ids in (("image", image_ids), ("category", category_ids)):
        if not ids:
            raise InputError(f"{path}: lists no {what}")
        commonest, uses = Counter(map(str, ids)).most_common(1)[0]
        if uses > 1:
            raise InputError(f"{path}: more than one {what} has the id {commonest}; give each its own")
    files = [image.file_name.replace("\\", "/") or f"{image.id}.jpg" for image in images]
    folder = _image_folder(path.absolute(), files)
    reader = partial(_read, path, document.annotations, images, categories)
    return Dataset(path, "coco", [str(folder / file) for file in files], reader, (), image_ids, category_ids)


def _image_folder(path: Path, files: Sequence[str]) -> Path:
    """Look beside the file and one folder up: in `val2017` for instances_val2017.json, in `images`, and so on."""
    split = path.stem.rpartition("_")[2]
    inner = (split, f"images/{split}", f"{split}/images", "", "images", "data", "JPEGImages")
    folders = [base / name for base in (path.parent, path.parent.parent) for name in inner]
    holders = (folder for file in files[:20] for folder in folders if os.path.isfile(folder / file))  # noqa: PTH113
    return next(holders, path.parent)


def _read(
    path: Path, annotations: Sequence[_Annotation], images: Sequence[_Image], categories: Sequence[_Category]
) -> Labels:
    collector, locate = LabelCollector(len(images)), partial(_locate, path)
    collector.image_sizes[:] = [(image.width, image.height) for image in images]
    positions, class_ids = _by_id(images), _by_id(categories)
    labelled = set()
    for place, annotation in enumerate(annotations):
        try:
            image, class_id = positions[annotation.image_id], class_ids[annotation.category_id]
            labelled.add(image)
            left, top, width, height = map(float, annotation.bbox if isinstance(annotation.bbox, list) else ())
            crowd, area = bool(int(annotation.iscrowd or 0)), float(annotation.area or np.nan)
        except KeyError, TypeError, ValueError, OverflowError:
            message = "needs an image_id and a category_id that the file lists, and a bbox of four numbers"
            collector.problems.append(Problem(locate(0, place), message))
        else:
            collector.add(image, place, class_id, (left, top, left + width, top + height), crowd, area)
    collector.empty = len(images) - len(labelled)
    return collector.finish([str(category.name).strip() or str(category.id) for category in categories], locate)


def _by_id(entries: Sequence[_Image | _Category]) -> dict[int | str, int]:
    """Positions by id. Converters write an id as 5 in one place and as "5" in another, so both are keys."""
    positions: dict[int | str, int] = {str(entry.id): index for index, entry in enumerate(entries)}
    return positions | {
        int(key): index for key, index in positions.items() if re.fullmatch(r"-?[1-9][0-9]{0,30}|0", str(key))
    }


def _locate(path: Path, image: int, place: int) -> str:
    """COCO files are usually one line long, so the place in the list stands in for a line."""
    return f"{path}: annotations[{place}]"
