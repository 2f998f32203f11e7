"""The one dataset type."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from yolo_engine.data.labels import Labels, Problem
from yolo_engine.errors import InputError, notice
from yolo_engine.media.images import image_size
from yolo_engine.progress import track

_PROBLEMS_SHOWN = 10
_SHAPE_SLACK = 0.02  # a resized copy of an image keeps its shape to within this


@dataclass(frozen=True, eq=False)
class Sample:
    """One image's labels. The arrays are the caller's to change."""

    path: Path
    boxes: np.ndarray  # [N, 4] float32 corners as image fractions, as labelled: they may reach past 0 and 1
    class_ids: np.ndarray  # [N] int64
    ignored: np.ndarray  # [N] bool: difficult or crowd


@dataclass(eq=False, repr=False)
class Dataset:
    """Images and their labels. Labels are read when first needed, and no image is decoded."""

    source: Path
    format: Literal["yolo", "voc", "coco"]
    paths: Sequence[str]  # of the images
    reader: Callable[[], Labels]
    index_files: Sequence[Path] = ()  # lists, names and the like
    coco_image_ids: Sequence[int | str] | None = None
    coco_category_ids: Sequence[int] | None = None
    split: str | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        labels, rows = self.labels, self.labels.rows(range(len(self))[index])
        boxes = labels.boxes[rows].astype(np.float32)
        return Sample(Path(self.paths[index]), boxes, labels.class_ids[rows].copy(), labels.ignored[rows].copy())

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"{self.source} ({self.split})" if self.split else str(self.source)

    @property
    def names(self) -> tuple[str, ...]:
        """Class names. Where the dataset gives none (see `named`), the class numbers as text."""
        return self.unchecked_labels.names

    @property
    def named(self) -> bool:
        return self.unchecked_labels.named

    @cached_property
    def unchecked_labels(self) -> Labels:
        """The labels, whatever problems they have."""
        return self.reader()

    @cached_property
    def labels(self) -> Labels:
        """The labels, refused if any is faulty, so that an object never turns into background."""
        labels = self.unchecked_labels
        _refuse([problem for problem in labels.problems if problem.fatal])
        if not len(labels.boxes):
            raise InputError(f"{self}: {self.no_labels_message()}")
        return labels

    def no_labels_message(self) -> str:
        labels = self.unchecked_labels
        hint = ""
        if labels.missing and not os.path.exists(labels.missing[0]):  # noqa: PTH110
            hint = f"; nor is there an image {labels.missing[0]}, so correct the paths in the list"
        elif labels.missing and self.format == "yolo":
            hint = "; each image needs a .txt of its name, beside it or in a `labels` folder that mirrors `images`"
            hint += ". For VOC or COCO labels, name the folder that holds the XML, or the .json"
        return f"no labels at all ({len(labels.missing)} label files missing, {labels.empty} empty){hint}"

    def verify(self, *, classes: int | None = None, images: bool = True) -> None:
        """Report faults before work starts: raise `InputError` for fatal ones, and give notice of the rest.

        `classes` is the model's count, which no label may pass. With `images`, every image file must exist.
        """
        labels = self.labels
        if classes is not None:
            self.refuse_classes_from(classes)
        if images:
            _refuse([Problem(path, "no such image") for path in self.paths if not os.path.isfile(path)])  # noqa: PTH113
        if labels.problems:
            notice(_listing(labels.problems))
        if labels.no_area:
            notice(f"{self}: boxes skipped for having no area: {labels.no_area}")
        if labels.missing:
            notice(
                f"{self}: {len(labels.missing)} of {len(self)} images have no label file and count as background, "
                f"such as {labels.missing[0]} ({labels.empty} more have an empty one)"
            )

    def classes_from(self, count: int) -> Iterator[Problem]:
        """A problem for each label whose class a model with `count` classes lacks."""
        labels = self.unchecked_labels
        for row in np.flatnonzero(labels.class_ids >= count):
            advice = "correct it, or refit the cfg with `new`"
            yield Problem(
                labels.where(int(row)), f"class {labels.class_ids[row]} is past the model's last, {count - 1}; {advice}"
            )

    def refuse_classes_from(self, count: int) -> None:
        _refuse(list(islice(self.classes_from(count), _PROBLEMS_SHOWN)))

    @cached_property
    def image_sizes(self) -> np.ndarray:
        """[I, 2] widths and heights: as the labels state them, or else from each image's header, upright."""
        sizes = self.unchecked_labels.image_sizes.copy()
        for index in track(np.flatnonzero(sizes[:, 0] == 0).tolist(), "Reading image sizes"):
            sizes[index] = image_size(self.paths[index])
        return sizes

    def files(self) -> Iterator[str | Path]:
        """Every file that belongs to the dataset, none of which an output may replace."""
        yield from (self.source, *self.index_files)
        yield from (*self.unchecked_labels.files, *self.paths)


def same_shape(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether one width and height could be a resized copy of the other."""
    return abs(first[0] / first[1] * second[1] / second[0] - 1) <= _SHAPE_SLACK


def _refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise InputError(_listing(problems))


def _listing(problems: Sequence[Problem]) -> str:
    lines = [str(problem) for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more; `yolo-engine check` lists them all")
    return "\n".join(lines)


Splits = dict[str | None, Callable[[], Dataset]]
"""How to open each split of a dataset. One that is not divided has the single key None."""
