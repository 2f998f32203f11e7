"""Choosing the images that the report shows, and the boxes on each. Their number is bounded, and so is the page."""

import os
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from yolo_engine.data.thumbnails import read_shrunk
from yolo_engine.errors import InputError
from yolo_engine.evaluation.results import Evaluation

_IMAGES, _WORST_OVERALL, _BOXES = 100, 24, 100
_SIDE, _QUALITY = 480, 45  # of a picture: about 15 kB
KINDS = ("miss", "alarm", "label", "hit")


class Mark(NamedTuple):
    """A box to draw."""

    kind: str  # one of KINDS
    class_id: int
    box: tuple[int, int, int, int]  # left, top, width and height in the picture's pixels
    score: float | None


class Picture(NamedTuple):
    name: str
    size: tuple[int, int]
    uri: str | None  # None if the image cannot be read
    marks: list[Mark]
    counts: Counter[str]  # of all its boxes, drawn or not, by kind


class Gallery(NamedTuple):
    pictures: list[Picture]
    faulty: int  # all the images that have a mistake


class _Boxes(NamedTuple):
    """Columns of all the boxes of one kind, in the order of their images."""

    images: np.ndarray
    class_ids: np.ndarray
    corners: np.ndarray
    scores: np.ndarray  # NaN for a miss


def class_tallies(evaluation: Evaluation) -> dict[str, list[int]]:
    """For each of `KINDS`, each class's number of boxes."""
    boxes, classes = _boxes_by_kind(evaluation), len(evaluation.classes)
    return {kind: np.bincount(boxes[kind].class_ids, minlength=classes).tolist() for kind in KINDS}


def worst_images(evaluation: Evaluation, paths: Sequence[str], sizes: np.ndarray) -> Gallery:
    """The images with the most mistakes, then in turn those with the surest label errors and each class's worst."""
    boxes = _boxes_by_kind(evaluation)
    images = np.concatenate([boxes[kind].images for kind in KINDS[:3]])
    class_ids = np.concatenate([boxes[kind].class_ids for kind in KINDS[:3]])
    faults = np.bincount(images, minlength=len(paths))
    worst = np.argsort(-faults, kind="stable")[: np.count_nonzero(faults)]
    surest = boxes["label"].images[np.argsort(-boxes["label"].scores, kind="stable")]
    overall = zip_longest(worst[:_WORST_OVERALL].tolist(), surest[: _WORST_OVERALL // 2].tolist())
    queue = chain(chain.from_iterable(overall), _worst_of_each_class(images, class_ids, len(paths)).tolist())
    chosen = [image for image in dict.fromkeys(queue) if image is not None][:_IMAGES]
    chosen.sort(key=lambda image: (-faults[image], image))
    root = os.path.commonpath([os.path.dirname(paths[image]) for image in chosen]) if chosen else ""  # noqa: PTH120

    def picture(image: int) -> Picture:
        width, height = np.maximum(sizes[image] * _SIDE / sizes[image].max(), 1).round().astype(int).tolist()
        marks, counts = _marks(boxes, image, np.tile([width, height] / sizes[image], 2), (width, height))
        return Picture(
            os.path.relpath(paths[image], root), (width, height), _encoded(paths[image], (width, height)), marks, counts
        )

    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 4)) as pool:
        return Gallery(list(pool.map(picture, chosen)), len(worst))


def _boxes_by_kind(evaluation: Evaluation) -> dict[str, _Boxes]:
    mistakes = evaluation.mistakes
    found, labelled, missed = mistakes.matches.found, mistakes.matches.labelled, mistakes.misses
    masks = {
        "alarm": mistakes.false_alarms & ~mistakes.label_errors,
        "label": mistakes.label_errors,
        "hit": mistakes.hits,
    }
    columns = mistakes.matches.found_images, found.class_ids, found.boxes, found.scores
    objects = mistakes.matches.labelled_images, labelled.class_ids, labelled.boxes, np.full(len(missed), np.nan)
    return {"miss": _Boxes(*(column[missed] for column in objects))} | {
        kind: _Boxes(*(column[mask] for column in columns)) for kind, mask in masks.items()
    }


def _worst_of_each_class(images: np.ndarray, class_ids: np.ndarray, count: int) -> np.ndarray:
    """Every class's worst image, then every class's second worst, and so on."""
    pairs, faults = np.unique(class_ids * count + images, return_counts=True)
    order = np.lexsort((-faults, pairs // count))
    classes = pairs[order] // count
    ranks = np.arange(len(order)) - np.searchsorted(classes, classes)
    return (pairs[order] % count)[np.lexsort((-faults[order], ranks))]


def _marks(
    boxes: dict[str, _Boxes], image: int, scale: np.ndarray, size: tuple[int, int]
) -> tuple[list[Mark], Counter[str]]:
    """If there are too many to draw, each kind and class of mistake gets its turn before the hits."""
    turns, seen, counts = [], Counter[tuple[str, int]](), Counter[str]()
    for kind, columns in boxes.items():
        rows = slice(*np.searchsorted(columns.images, (image, image + 1)))
        corners = (columns.corners[rows] * scale).clip(0, size * 2).round().astype(int).tolist()
        for class_id, (left, top, right, bottom), score in zip(
            columns.class_ids[rows].tolist(), corners, columns.scores[rows].tolist(), strict=True
        ):
            seen[kind, class_id] += 1
            counts[kind] += 1
            box = left, top, max(right - left, 1), max(bottom - top, 1)
            turns.append(
                ((kind == "hit", seen[kind, class_id]), Mark(kind, class_id, box, None if kind == "miss" else score))
            )
    return [mark for _, mark in sorted(turns, key=lambda turn: turn[0])[:_BOXES]][::-1], counts


def _encoded(path: str, size: tuple[int, int]) -> str | None:
    try:
        picture = read_shrunk(path, size)
    except InputError:
        return None
    picture.save(file := BytesIO(), "WEBP", quality=_QUALITY, method=2)
    return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
