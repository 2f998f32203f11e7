"""The ids by which COCO results call classes. Programs number them in four ways, and a file does not say which."""

from collections import Counter
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path
from typing import Literal

import numpy as np

from yolo_engine import ops
from yolo_engine.data import Dataset
from yolo_engine.errors import InputError, notice
from yolo_engine.evaluation.class_matching import match_classes
from yolo_engine.evaluation.predictions import Predictions

Numbering = Literal["dataset", "darknet", "from-1", "from-0"]

_NOT_IN_COCO = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_WITNESSES = 20  # detections of each id that are held against the labels
_CLEAR = 3  # a numbering is clearly the one if it gives this many hits more, and this many times as many


def default_numbering(dataset: Dataset) -> Numbering:
    """The dataset's own ids, or COCO's if it has COCO's classes, or else from 1 up."""
    if dataset.coco_category_ids is not None:
        return "dataset"
    names = dataset.names
    return "darknet" if len(names) == 80 and (names[0], names[-1]) == ("person", "toothbrush") else "from-1"


def category_ids(dataset: Dataset, classes: int, numbering: Numbering | None = None) -> Sequence[int]:
    """Each class's id. Darknet gives its classes COCO's ids, which have gaps, whatever the classes are."""
    match numbering or default_numbering(dataset):
        case "dataset":
            if dataset.coco_category_ids is None:
                raise InputError(f"{dataset} is not in COCO's format, so it has no category ids of its own")
            return dataset.coco_category_ids
        case "darknet":
            return list(islice((number for number in count(1) if number not in _NOT_IN_COCO), classes))
        case "from-1":
            return range(1, classes + 1)
    return range(classes)


def read_categories(
    results: Predictions, dataset: Dataset, path: Path, model: Sequence[str] | None, numbering: Numbering | None
) -> tuple[Sequence[str], np.ndarray]:
    """The names to score under and each result's class, or -1. The `class_ids` of `results` are category ids.

    The ids count the `model`'s classes, or else the dataset's. Without a `numbering`, those that could have given
    these ids are tried. If they disagree, the labels under the surest detections must leave no doubt.
    """
    names, numbers = match_classes(model, dataset.classes) if model else (dataset.names, np.arange(len(dataset.names)))
    ids, inverse = np.unique(results.class_ids, return_inverse=True)
    usual = numbering or (
        "darknet" if model and default_numbering(dataset) == "dataset" else default_numbering(dataset)
    )
    tables: dict[Numbering, dict[int, int]] = {}
    others: tuple[Numbering, ...] = () if numbering else ("from-1", "darknet", "from-0")
    for kind in (usual, *others):
        known = category_ids(dataset, len(numbers), kind)
        table = dict(zip(known, range(len(known)) if kind == "dataset" else numbers.tolist(), strict=True))
        # Only a COCO file fixes the ids, and so can lack a class. Elsewhere a strange id shows another numbering.
        if table.keys() >= set(ids.tolist()) or (kind == "dataset" and ids[0] >= min(known)):
            tables[kind] = table
    if not tables:
        known = category_ids(dataset, len(numbers), usual)
        stranger = next(each for each in ids.tolist() if each not in known)
        advice = "give the model's classes with --names" if dataset.named else "give the dataset a classes.txt"
        raise InputError(f"{path}: category_id {stranger} is not one of {min(known)} to {max(known)}; {advice}")

    chosen = numbering or _likeliest(tables, _witnesses(results, dataset), set(ids.tolist()), path)
    if chosen != usual:
        notice(f"{path}: its category ids are read as `--category-ids {chosen}`")
    if unknown := [each for each in ids.tolist() if each not in tables[chosen]]:
        notice(f"{path}: {len(unknown)} categories, such as {unknown[0]}, are not in {dataset} and are left out")
    return names, np.array([tables[chosen].get(each, -1) for each in ids.tolist()], np.int64)[inverse]


def _likeliest(
    tables: dict[Numbering, dict[int, int]], witnesses: Counter[tuple[int, int]], ids: set[int], path: Path
) -> Numbering:
    """The first numbering, unless the labels speak for another. Refuses if they speak for none, or not clearly."""

    def hits(kind: Numbering, rival: Numbering | None = None) -> int:
        """Among the ids on which it differs from a `rival`."""
        pairs = (pair for pair in tables[kind].items() if not rival or tables[rival].get(pair[0]) != pair[1])
        return sum(witnesses[pair] for pair in pairs)

    first, best = next(iter(tables)), max(tables, key=hits)
    if best != first and hits(best, first) < _CLEAR * max(hits(first, best), 1):
        if first != "dataset" or not tables[first].keys() >= ids:
            raise InputError(f"{path}: its category ids could be `{first}` or `{best}`; say which with --category-ids")
        best = first
    favourites = dict(pair for pair, _ in reversed(witnesses.most_common()))
    in_any_order = sum(witnesses[pair] for pair in favourites.items())
    one_to_one = len(set(favourites.values())) == len(favourites) > 1
    if best != "dataset" and one_to_one and in_any_order >= max(0.9 * witnesses.total(), _CLEAR * max(hits(best), 2)):
        raise InputError(
            f"{path}: its detections fit the dataset's classes in another order; give the model's classes with "
            f"--names, or insist with --category-ids {best}"
        )
    return best


def _witnesses(results: Predictions, dataset: Dataset) -> Counter[tuple[int, int]]:
    """How often each category id, among the surest detections, lies on an object of each class."""
    labels, pairs, heard = dataset.labels, Counter[tuple[int, int]](), Counter[int]()
    least = np.sort(results.scores)[-len(labels.boxes) :].min(initial=np.inf)
    surest = np.flatnonzero(results.scores >= least)
    surest = surest[np.argsort(-results.scores[surest], kind="stable")][: len(labels.boxes)]
    columns = (surest, results.image_ids[surest], results.class_ids[surest])
    for row, image, category in zip(*(column.tolist() for column in columns), strict=True):
        if image >= 0 and heard[category] < _WITNESSES:
            heard[category] += 1
            objects = labels.rows(image)
            iou = ops.box_iou(results.boxes[row, None], labels.boxes[objects] * np.tile(results.image_sizes[image], 2))
            if iou.size and iou.max() > 0.5:
                pairs[category, int(labels.class_ids[objects][iou.argmax()])] += 1
    return pairs
