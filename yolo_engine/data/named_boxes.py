"""What the formats share whose boxes are in pixels and carry their class's name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from yolo_engine.data.annotation_files import find_images, split_of
from yolo_engine.data.classes import join_spellings
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.labels import LabelCollector, Labels
from yolo_engine.data.paths import Location
from yolo_engine.data.problems import Problem
from yolo_engine.errors import InputError
from yolo_engine.media.images import image_size

_LONGEST_SIDE = 1e9


class NamedBox(NamedTuple):
    name: str
    corners: Sequence[float]  # in pixels
    where: str  # the file, and the line or place in it


@dataclass
class ListedImage:
    """An image as an annotation file lists it."""

    path: str  # as written
    size: tuple[Any, Any] = (None, None)  # as written, if it is
    boxes: list[NamedBox] = field(default_factory=list)
    split: str | None = None


class Listing(NamedTuple):
    """All that one annotation file says."""

    images: Sequence[ListedImage]
    names: Sequence[str] = ()  # in the tool's order, if it gives one


def class_name(written: str) -> str:
    """Neither a stray space nor an accent typed in two ways may make two classes."""
    return unicodedata.normalize("NFC", written.strip())


def stated_or_measured(width: Any, height: Any, image: str) -> tuple[float, float]:
    """The size that labels state or, as some tools leave it out or at 0, the image's own."""
    with suppress(TypeError, ValueError, OverflowError):
        if 1 <= float(width) < _LONGEST_SIDE and 1 <= float(height) < _LONGEST_SIDE:
            return float(width), float(height)
    if not os.path.isfile(image):  # noqa: PTH113
        raise InputError(f"the labels give no width and height, and there is no {image} to measure")
    return image_size(image)


def listed_splits(location: Location, format: str, files: Sequence[Path], parse: Callable[[Path], Listing]) -> Splits:
    """The splits of a dataset whose `files` each `parse` to a listing. All splits have the same classes."""
    listings = {file: parse(file) for file in files}
    declared = [class_name(name) for listing in listings.values() for name in listing.names]
    used = {class_name(box.name) for listing in listings.values() for image in listing.images for box in image.boxes}
    joined = join_spellings(used, declared)
    names = list(dict.fromkeys(filter(None, (*declared, *sorted(joined.values())))))
    parts: dict[str | None, dict[Path, list[ListedImage]]] = defaultdict(lambda: defaultdict(list))
    for file, listing in listings.items():
        split = split_of(file, location)
        for image in listing.images:
            parts[image.split or split][file].append(image)
    if files and not parts:
        raise InputError(f"{files[0]}: lists no images")
    if None in parts and len(parts) > 1:
        parts["default"] |= parts.pop(None)

    def open_split(split: str | None) -> Dataset:
        paths: list[str] = []
        for file, images in parts[split].items():
            paths += find_images(file, [image.path for image in images], split or "")
        images = [image for listed in parts[split].values() for image in listed]
        return Dataset(location.path, format, paths, partial(_read, paths, images, names, joined), files)

    return {split: partial(open_split, split) for split in parts}


def _read(paths: Sequence[str], images: Sequence[ListedImage], names: Sequence[str], joined: dict[str, str]) -> Labels:
    collector, class_ids = LabelCollector(paths), {name: number for number, name in enumerate(names)}
    for index, (path, image) in enumerate(zip(paths, images, strict=True)):
        try:
            collector.image_sizes[index] = stated_or_measured(*image.size, path)
        except InputError as error:
            collector.problems.append(Problem.from_error(error, path))
            continue
        collector.empty += not image.boxes
        for place, box in enumerate(image.boxes):
            if name := class_name(box.name):
                collector.add(index, place, class_ids[joined[name]], box.corners, False)
            else:
                collector.problems.append(Problem(box.where, "the box has no class; give it one or delete it"))
    return collector.finish(names, partial(_locate, images))


def _locate(images: Sequence[ListedImage], image: int, place: int) -> str:
    return images[image].boxes[place].where


def enclosing_box(points: Iterable[Sequence[float]]) -> tuple[float, float, float, float]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)
