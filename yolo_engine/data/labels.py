"""A dataset's boxes as columns, and the rules that every format's boxes must meet."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from yolo_engine.data.orientation import UPRIGHT, find_turns, turn_boxes
from yolo_engine.data.problems import Problem
from yolo_engine.errors import InputError

MAX_CLASSES = 100_000
_CENTRE_SLACK = 0.01  # rounding can push the centre of a box at the edge a little past it
_LARGEST_FRACTION = 2  # an unclipped box can outgrow its image, but not by this factor
_LARGEST_IN_PIXELS = 100  # of the image's side. Pixels cannot be the wrong unit, so only nonsense is refused
_SMALLEST_FRACTION = 1e-9  # a thinner box is a rounding error


@dataclass(frozen=True, eq=False)
class Labels:
    """Every usable box of a dataset, grouped by image, and an account of what could not be used."""

    names: tuple[str, ...]  # the class numbers as text, unless `named`
    named: bool
    image_ids: np.ndarray  # [N] int64, ascending positions in the dataset
    boxes: np.ndarray  # [N, 4] float64 corners as image fractions, not clipped
    class_ids: np.ndarray  # [N] int64
    ignored: np.ndarray  # [N] bool: difficult or crowd
    areas: np.ndarray  # [N] COCO's `area`, which measures the mask, or NaN
    image_sizes: np.ndarray  # [I, 2] width and height as the labels state them but upright, or 0
    turns: np.ndarray  # [I] the EXIF orientation by which an image's labels were turned, or UPRIGHT
    files: Sequence[str]  # the label files found
    missing: Sequence[str]  # images with no label file
    empty: int  # images whose label file lists no object
    no_area: int  # boxes skipped
    problems: Sequence[Problem]
    places: np.ndarray  # [N] with `locate`, leads back to each box's line
    locate: Callable[[int, int], str]
    spellings: Sequence[str] = ()  # every name typed into VOC labels, sorted: the classes of the first release

    def where(self, row: int) -> str:
        """The file and line that a box came from."""
        return self.locate(int(self.image_ids[row]), int(self.places[row]))

    @cached_property
    def _starts(self) -> list[int]:
        return np.searchsorted(self.image_ids, np.arange(len(self.image_sizes) + 1)).tolist()

    def rows(self, image: int) -> slice:
        """Where one image's boxes are in the columns."""
        return slice(self._starts[image], self._starts[image + 1])

    def subset(self, images: np.ndarray, paths: Sequence[str]) -> Labels:
        """The labels of some `images`, ascending, whose files are `paths`. Errors stay, and warnings do not."""
        rows = np.isin(self.image_ids, images)
        columns = {name: getattr(self, name)[rows] for name in ("boxes", "class_ids", "ignored", "areas", "places")}
        missing = sorted(set(self.missing).intersection(paths))
        return replace(
            self,
            **columns,
            image_ids=np.searchsorted(images, self.image_ids[rows]),
            image_sizes=self.image_sizes[images],
            turns=self.turns[images],
            missing=missing,
            empty=len(images) - len(np.unique(self.image_ids[rows])) - len(missing),
            no_area=0,
            problems=[problem for problem in self.problems if problem.fatal],
            locate=partial(_locate_in_whole, self.locate, images),
        )


def _locate_in_whole(locate: Callable[[int, int], str], images: np.ndarray, image: int, place: int) -> str:
    return locate(int(images[image]), place)


class LabelCollector:
    """Takes a reader's boxes one at a time, then checks them all at once."""

    def __init__(self, images: Sequence[str]) -> None:
        self.images = images
        self.absent = 0  # of the images: known only from a label file
        self.image_sizes = np.zeros((len(images), 2))  # left at 0, the image's boxes are fractions; otherwise pixels
        self.files: list[str] = []
        self.missing: list[str] = []
        self.empty = 0
        self.problems: list[Problem] = []
        self._rows = array("d")

    def add(
        self, image: int, place: int, class_id: float, box: Sequence[float], ignored: bool, area: float = np.nan
    ) -> None:
        """Record corners. `place` is whatever number lets the reader find the box in its file again."""
        self._rows.fromlist([image, place, class_id, ignored, area, *box])

    @property
    def most_are_missing(self) -> bool:
        return 2 * len(self.missing) > len(self.images) - self.absent

    def note_unmatched(self, files: Sequence[str], rule: str) -> None:
        """Report label files that belong to no image. If most images have none, these were meant for them."""
        if files and self.most_are_missing:
            message = (
                f"belongs to no image (label files like it: {len(files)}), while {len(self.missing)} of "
                f"{len(self.images) - self.absent} images have no labels, such as {self.missing[0]}; {rule}"
            )
            self.problems.append(Problem(files[0], message))
        else:
            self.problems += [Problem(file, "belongs to no image, so it is not read", False) for file in files]

    def finish(self, names: Sequence[str] | int | None, locate: Callable[[int, int], str]) -> Labels:
        """`names` may be just a class count, or unknown. `locate(image, place)` gives a box's file and line."""
        rows = np.frombuffer(self._rows).reshape(-1, 9)
        image_ids = rows[:, 0].astype(np.int64)
        sizes = self.image_sizes[image_ids]
        in_pixels = sizes[:, 0] > 0
        with np.errstate(over="ignore"):
            boxes = rows[:, 5:] / np.tile(np.where(in_pixels[:, None], sizes, 1), 2)
        classes = MAX_CLASSES if names is None else names if isinstance(names, int) else len(names)
        if classes > MAX_CLASSES:
            raise InputError(f"the dataset has {classes:,} classes, over the limit of {MAX_CLASSES:,}")

        usable, no_area = np.ones(len(rows), bool), 0
        for broken, message, fatal in _rules(boxes, rows[:, 2], in_pixels, classes):
            for image, place, class_id in rows[broken & usable, :3]:
                self.problems.append(Problem(locate(int(image), int(place)), message.format(class_id), fatal))
                no_area += not fatal
            usable &= ~broken
        kept = np.flatnonzero(usable)
        kept = kept[np.argsort(image_ids[kept], kind="stable")]
        class_ids = rows[kept, 2].astype(np.int64)
        if names is None:
            names = int(class_ids.max(initial=-1)) + 1
        turns, misshapen = find_turns(self.images, self.image_sizes)
        return Labels(
            names=tuple(map(str, range(names))) if isinstance(names, int) else tuple(names),
            named=not isinstance(names, int),
            image_ids=image_ids[kept],
            boxes=turn_boxes(boxes[kept], turns[image_ids[kept]]),
            class_ids=class_ids,
            ignored=rows[kept, 3] > 0,
            areas=rows[kept, 4],
            image_sizes=np.where((turns == UPRIGHT)[:, None], self.image_sizes, self.image_sizes[:, ::-1]),
            turns=turns,
            files=self.files,
            missing=self.missing,
            empty=self.empty,
            no_area=no_area,
            problems=self.problems + misshapen,
            places=rows[kept, 1].astype(np.int64),
            locate=locate,
        )


@np.errstate(invalid="ignore", over="ignore")
def _rules(
    boxes: np.ndarray, class_ids: np.ndarray, in_pixels: np.ndarray, classes: int
) -> list[tuple[np.ndarray, str, bool]]:
    """For each rule: the rows that break it, what to say, and whether it is fatal. A row's first fault is told."""
    low, high = boxes[:, :2], boxes[:, 2:]
    extent = high - low
    outside = (low.max(1) >= 1) | (high.min(1) <= 0)
    not_fractions = (abs((low + high) / 2 - 0.5) > 0.5 + _CENTRE_SLACK) | (extent > _LARGEST_FRACTION)
    return [
        (~np.isfinite(boxes).all(1), "the box holds a value that is not a finite number; correct it", True),
        ((class_ids != np.floor(class_ids)) | (class_ids < 0), "class {:g} must be a whole number from 0", True),
        (class_ids >= classes, f"class {{:.0f}} is past the last, {classes - 1}; classes count from 0", True),
        (
            not_fractions.any(1) & ~in_pixels,
            "the box is not in fractions from 0 to 1; if it is in pixels, divide by the image's width and height",
            True,
        ),
        ((extent < 0).any(1), "the box has a negative width or height; correct it", True),
        ((extent < _SMALLEST_FRACTION).any(1), "the box has no area and is skipped", False),
        (outside, "the box lies outside the image; correct it or the image's size", True),
        ((extent > _LARGEST_IN_PIXELS).any(1), "the box dwarfs the image; correct it or the image's size", True),
    ]
