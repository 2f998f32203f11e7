"""Everything that `check` finds out about a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolo_engine.data.dataset import Dataset
from yolo_engine.data.duplicates import duplicate_groups
from yolo_engine.data.problems import Problem
from yolo_engine.data.splits import split_role, splits_for
from yolo_engine.errors import InputError
from yolo_engine.media.images import image_size, read_image
from yolo_engine.progress import track

PERCENTILES = {"min": 0, "5%": 5, "median": 50, "95%": 95, "max": 100}


@dataclass(frozen=True)
class Inspection:
    split: str | None
    format: str
    images: int
    boxes: int
    ignored: int  # of the boxes: difficult or crowd
    missing_labels: int
    empty_labels: int
    no_area: int
    classes: list[dict[str, Any]]  # name, boxes, ignored and images
    sizes: dict[str, dict[str, float]]  # width and height as image fractions, at PERCENTILES
    problems: list[Problem]


def inspect(
    dataset: Dataset, *, classes: int | None = None, decode: bool = False, problems: Sequence[Problem] = ()
) -> Inspection:
    """`classes` is a model's count. Only the images' headers are read, unless `decode` is set.

    `problems` are those that were found in the dataset as a whole.
    """
    labels = dataset.unchecked_labels
    problems = [
        *labels.problems,
        *([] if len(labels.boxes) else [Problem(str(dataset), dataset.no_labels_message())]),
        *(() if classes is None else dataset.classes_from(classes)),
        *problems,
        *dataset.twin_classes(),
        *_repeated_boxes(dataset),
        *(Problem(image, "has no label file, so it counts as background", False) for image in labels.missing),
        *_image_problems(dataset, decode),
    ]
    sides = dict(zip(("width", "height"), (labels.boxes[:, 2:] - labels.boxes[:, :2]).T, strict=True))
    return Inspection(
        split=dataset.split,
        format=dataset.format,
        images=len(dataset),
        boxes=len(labels.boxes),
        ignored=int(labels.ignored.sum()),
        missing_labels=len(labels.missing),
        empty_labels=labels.empty,
        no_area=labels.no_area,
        classes=_class_counts(dataset),
        sizes={name: _percentiles(values) for name, values in sides.items() if len(values)},
        problems=problems,
    )


class Leak(NamedTuple):
    """An image that is scored on, and the same picture in another split."""

    split: str
    image: str
    other_split: str
    other_image: str

    @property
    def problem(self) -> Problem:
        twin = "is also" if self.image == self.other_image else f"is the same picture as {self.other_image}"
        return Problem(self.image, f"{twin} in the split {self.other_split}, so scores on it are too high", False)


def find_leaks(datasets: Sequence[Dataset]) -> list[Leak]:
    """The images of each `val` or `test` split whose picture is in a split that comes before it in a model's life."""
    names = [str(dataset.split) for dataset in datasets]
    scored = [*splits_for("val", names), *splits_for("test", names)]
    if len(datasets) < 2 or not scored:
        return []
    ordered = sorted(datasets, key=lambda dataset: scored.index(dataset.split) if dataset.split in scored else -1)
    images = [(str(dataset.split), path) for dataset in ordered for path in dataset.paths]
    seen: dict[int, dict[str, str]] = {}  # for each picture, its first image in each split
    leaks = []
    for (split, path), group in zip(images, duplicate_groups([path for _, path in images]).tolist(), strict=True):
        holders = seen.setdefault(group, {})
        includes_it = "trainval" if split_role(split) == "val" else ""
        others = (other for other in holders if other != split and split_role(other) != includes_it)
        if split in scored and (other := next(others, None)):
            leaks.append(Leak(split, path, other, holders[other]))
        holders.setdefault(split, path)
    return leaks


def _percentiles(values: np.ndarray) -> dict[str, float]:
    return dict(zip(PERCENTILES, np.percentile(values, list(PERCENTILES.values())).tolist(), strict=True))


def _class_counts(dataset: Dataset) -> list[dict[str, Any]]:
    labels, count = dataset.unchecked_labels, len(dataset.names)
    once_an_image = np.unique(labels.class_ids * len(dataset) + labels.image_ids) // len(dataset)
    tallies = (labels.class_ids, labels.class_ids[labels.ignored], once_an_image)
    columns = (np.bincount(class_ids, minlength=count).tolist() for class_ids in tallies)
    keys = ("name", "boxes", "ignored", "images")
    return [dict(zip(keys, row, strict=True)) for row in zip(dataset.names, *columns, strict=True)]


def _repeated_boxes(dataset: Dataset) -> Iterator[Problem]:
    labels = dataset.unchecked_labels
    rows = np.column_stack([labels.image_ids, labels.class_ids, labels.boxes])
    order = np.lexsort(rows.T)
    for row in np.sort(order[1:][(rows[order[1:]] == rows[order[:-1]]).all(1)]):
        yield Problem(labels.where(row), "repeats an earlier box, and only one of them can be detected", False)


def _image_problems(dataset: Dataset, decode: bool) -> Iterator[Problem]:
    seen, read = set(), read_image if decode else image_size
    for path in track(dataset.paths, "Checking images"):
        if path in seen:
            yield Problem(path, "is listed more than once", False)
        seen.add(path)
        try:
            read(path)
        except InputError as error:
            yield Problem.from_error(error, path)
