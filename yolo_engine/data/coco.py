"""COCO annotation files."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.json_files import parse_json
from yolo_engine.data.labels import LabelCollector, Labels, Problem
from yolo_engine.errors import InputError
from yolo_engine.files import read_text

Side = Annotated[float, Meta(gt=0, lt=1e9)]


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


def _open(path: Path) -> Dataset:
    document = parse_json(read_text(path), _Document, "COCO annotations", path)
    # The COCO API breaks ties between scores in the order of the images' ids.
    images = sorted(document.images, key=lambda image: (isinstance(image.id, str), image.id))
    categories = sorted(document.categories, key=lambda category: category.id)
    image_ids, category_ids = [image.id for image in images], [category.id for category in categories]
    for what, ids in (("image", image_ids), ("category", category_ids)):
        if not ids:
            raise InputError(f"{path}: lists no {what}")
        commonest, uses = Counter(ids).most_common(1)[0]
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
    return next((folder for file in files[:20] for folder in folders if (folder / file).is_file()), path.parent)


def _read(
    path: Path, annotations: Sequence[_Annotation], images: Sequence[_Image], categories: Sequence[_Category]
) -> Labels:
    collector, locate = LabelCollector(len(images)), partial(_locate, path)
    collector.image_sizes[:] = [(image.width, image.height) for image in images]
    positions = {image.id: index for index, image in enumerate(images)}
    class_ids = {category.id: index for index, category in enumerate(categories)}
    labelled = set()
    for place, annotation in enumerate(annotations):
        try:
            image, class_id = positions[annotation.image_id], class_ids[annotation.category_id]
            labelled.add(image)
            left, top, width, height = map(float, annotation.bbox)
            crowd, area = bool(int(annotation.iscrowd or 0)), float(annotation.area or np.nan)
        except (KeyError, TypeError, ValueError):
            message = "needs an image_id and a category_id that the file lists, and a bbox of four numbers"
            collector.problems.append(Problem(locate(0, place), message))
        else:
            collector.add(image, place, class_id, (left, top, left + width, top + height), crowd, area)
    collector.empty = len(images) - len(labelled)
    return collector.finish([str(category.name) for category in categories], locate)


def _locate(path: Path, image: int, place: int) -> str:
    """COCO files are usually one line long, so the place in the list stands in for a line."""
    return f"{path}: annotations[{place}]"
