"""The one dataset type."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from yolo_engine.data.labels import Labels
from yolo_engine.data.problems import Problem, listing, refuse
from yolo_engine.errors import InputError, notice
from yolo_engine.media.images import image_size
from yolo_engine.progress import track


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
    format: str  # such as "yolo", "voc" or "coco"
    paths: Sequence[str]  # of the images
    reader: Callable[[], Labels]
    index_files: Sequence[Path] = ()  # lists, names and the like
    coco_image_ids: Sequence[int | str] | None = None
    coco_category_ids: Sequence[int] | None = None
    split: str | None = None
    leftovers: Callable[[], Sequence[str]] = list  # finds the labelled images that belong to no split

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

    @property
    def classes(self) -> tuple[str, ...] | int:
        """The classes as `map_classes` takes them: their names or, if they have none, their count."""
        return self.names if self.named else len(self.names)

    @cached_property
    def unchecked_labels(self) -> Labels:
        """The labels, whatever problems they have."""
        return self.reader()

    @cached_property
    def labels(self) -> Labels:
        """The labels, refused if any is faulty, so that an object never turns into background."""
        labels = self.unchecked_labels
        refuse(labels.problems)
        if not len(labels.boxes):
            raise InputError(f"{self}: {self.no_labels_message()}")
        return labels

    def subset(self, indices: Sequence[int] | np.ndarray, split: str | None = None) -> Dataset:
        """Some of the images, in the dataset's order and with all its classes. `split` is what to call them."""
        images = np.unique(np.asarray(indices, np.int64))
        paths, ids = [self.paths[index] for index in images.tolist()], self.coco_image_ids
        return replace(
            self,
            paths=paths,
            reader=partial(self.unchecked_labels.subset, images, paths),
            coco_image_ids=None if ids is None else [ids[index] for index in images.tolist()],
            split=split or self.split,
            leftovers=list,
        )

    def leftover_problems(self) -> list[Problem]:
        folders = Counter(map(os.path.dirname, self.leftovers()))
        return [
            Problem(folder, f"has labelled images that belong to no split, and are not used: {count}", False)
            for folder, count in folders.items()
        ]

    def twin_classes(self) -> Iterator[Problem]:
        """Letters, and the names of a list whose order models rely on, are neither joined nor refused."""
        first: dict[str, int] = {}
        for number, name in enumerate(self.names):
            if (twin := first.setdefault(name.casefold(), number)) != number:
                message = f"classes {twin} ({self.names[twin]!r}) and {number} ({name!r}) have one name but count apart"
                yield Problem(str(self), message, False)

    def no_labels_message(self) -> str:
        labels = self.unchecked_labels
        hint = ""
        if labels.missing and not os.path.exists(labels.missing[0]):  # noqa: PTH110
            hint = f"; nor is there an image {labels.missing[0]}, so correct the paths in the list"
        elif labels.missing and self.format == "yolo":
            hint = "; each image needs a .txt of its name, beside it or in a `labels` folder that mirrors `images`"
            hint += ". For labels in XML, JSON or CSV, name the folder that holds them and the images"
        return f"no labels at all ({len(labels.missing)} label files missing, {labels.empty} empty){hint}"

    def verify(self, *, classes: int | None = None, images: bool = True) -> None:
        """Report faults before work starts: raise `InputError` for fatal ones, and give notice of the rest.

        `classes` is the model's count, which no label's class may reach. With `images`, every image file must exist.
        """
        labels = self.labels
        if classes is not None:
            self.refuse_classes_from(classes)
        if images:
            refuse([Problem(path, "no such image") for path in self.paths if not os.path.isfile(path)])  # noqa: PTH113
        if warnings := [*labels.problems, *self.leftover_problems(), *self.twin_classes()]:
            notice(listing(warnings))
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
        refuse(list(self.classes_from(count)))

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


Splits = dict[str | None, Callable[[], Dataset]]
"""How to open each split of a dataset. One that is not divided has the single key None."""
