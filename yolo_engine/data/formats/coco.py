"""COCO annotation files."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from yolo_engine.data.annotation_files import annotation_files, find_images, split_of
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.json_files import parse_json, read_json_text
from yolo_engine.data.labels import LabelCollector, Labels
from yolo_engine.data.named_boxes import stated_or_measured
from yolo_engine.data.paths import Location, visible
from yolo_engine.data.problems import Problem
from yolo_engine.errors import InputError


class _Image(Struct):
    id: int | str
    width: float | str | None = None
    height: float | str | None = None
    file_name: str | None = None


class _Category(Struct):
    id: int
    name: str | int
    supercategory: Any = None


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


def find_splits(location: Location) -> Splits:
    """A file is one split. In a folder, each file is the split that its name or its folder's says."""
    if location.suffix is None and (named := _conventional_files(location.path)):
        return {name: partial(_open, file) for name, file in named.items()}
    by_split = defaultdict(list)
    for file in annotation_files(location, ".json", b'"images"', b'"categories"'):
        by_split[split_of(file, location)].append(file)
    for split, files in by_split.items():
        if len(files) > 1 or (split is None and len(by_split) > 1):
            found = ", ".join(str(file) for each in by_split.values() for file in each)
            raise InputError(f"{location.path} holds COCO files that are not one to a split; name one of {found}")
    return {split: partial(_open, files[0]) for split, files in by_split.items()}


def any_json(location: Location) -> Splits:
    """A JSON file that no format knows is read as COCO's, for the sake of the error that says what it lacks."""
    return {None: partial(_open, location.path)} if location.suffix == ".json" else {}


def _conventional_files(folder: Path) -> dict[str, Path]:
    """COCO's `annotations/instances_SPLIT.json` and Roboflow's `SPLIT/_annotations.coco.json`, unless converted."""
    files = {file.stem[len("instances_") :]: file for file in visible(folder, "annotations/instances_?*.json")}
    files |= {file.parent.name: file for file in visible(folder, "*/_annotations.coco.json")}
    return {} if (folder / "labels").is_dir() else files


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
    categories = _without_unused_parents(categories, document.annotations)
    paths = find_images(path, [image.file_name or f"{image.id}.jpg" for image in images])
    reader = partial(_read, path, paths, document.annotations, images, categories)
    return Dataset(path, "coco", paths, reader, (), image_ids, [category.id for category in categories])


def _without_unused_parents(categories: Sequence[_Category], annotations: Sequence[_Annotation]) -> list[_Category]:
    """Roboflow lists the classes' supercategory as one more category, sometimes under the name of a class."""
    children = Counter(str(category.supercategory) for category in categories)
    parents = {str(each.id) for each in categories if children[str(each.name)] and each.supercategory != each.name}
    if parents:
        parents -= {str(annotation.category_id).removesuffix(".0") for annotation in annotations}
    return [category for category in categories if str(category.id) not in parents] or list(categories)


def _read(
    path: Path,
    paths: Sequence[str],
    annotations: Sequence[_Annotation],
    images: Sequence[_Image],
    categories: Sequence[_Category],
) -> Labels:
    collector, locate, unmeasured = LabelCollector(paths), partial(_locate, path), set()
    for index, entry in enumerate(images):
        try:
            collector.image_sizes[index] = stated_or_measured(entry.width, entry.height, paths[index])
        except InputError as error:
            collector.problems.append(Problem(f"{path}: image {entry.id}", str(error)))
            unmeasured.add(index)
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
            if image not in unmeasured:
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
