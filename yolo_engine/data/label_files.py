"""Where an image's YOLO label file lies, and which label files belong to no image."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH118, PTH119, PTH123, PTH206

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from yolo_engine.data.paths import is_image, names_in
from yolo_engine.errors import InputError
from yolo_engine.files import visible_files

_SEARCHED = 100_000  # files, beyond those of the dataset itself
_LABEL_FOLDERS = {"images": ["labels"], "Images": ["labels", "Labels"], "JPEGImages": ["labels"], "raw": ["labels"]}
_FIRST_ROW = re.compile(rb"(?:\xef\xbb\xbf)?\s*\d[\d.]*(?:[ \t]+[-+.,\deE]+){4}")


def find_label(image: str) -> str | None:
    """An image's label file: under `labels` in place of a whole folder named `images`, or else beside the image."""
    return next(filter(os.path.isfile, label_paths(image)), None)


def label_paths(image: str) -> list[str]:
    folder, _, name = image.rpartition(os.sep)
    stem = name.rpartition(".")[0]
    return [f"{place}{stem}.{suffix}" for suffix in ("txt", "TXT") for place in label_folders(folder)]


@lru_cache(maxsize=256)
def label_folders(folder: str) -> list[str]:
    """Where the labels of a folder's images may be, likeliest first. Each ends in a separator."""
    parts = folder.split(os.sep)
    mirrors = [
        os.sep.join([*parts[:index], name, *parts[index + 1 :], ""])
        for index in reversed(range(len(parts)))
        for name in _LABEL_FOLDERS.get(parts[index], ())
    ]
    return [*mirrors, folder + os.sep]


def holds_labels(file: str) -> bool:
    """Whether this is a text file that begins with a YOLO row, or XML with a VOC box."""
    suffix = file[-4:].lower()
    if suffix in (".txt", ".xml"):
        with suppress(OSError), open(file, "rb") as stream:
            start = stream.read(4096)
            return bool(_FIRST_ROW.match(start)) if suffix == ".txt" else b"<bndbox" in start
    return False


def labels_without_image(images: Sequence[str], read: Iterable[str]) -> list[str]:
    """The label files in these images' label folders that were not `read`, and are no other image's either."""
    folders = {image.rpartition(os.sep)[0] for image in images}
    places = {place for folder in folders for place in label_folders(folder)}
    files = {place + name for place in places for name in names_in(place) if name[-4:].lower() in (".txt", ".xml")}
    unread = files.difference(read)
    if not any(map(holds_labels, unread)):
        return []
    present = (f"{folder}{os.sep}{name}" for folder in folders for name in names_in(folder) if is_image(name))
    taken = {label[:-4] for image in {*present, *images} for label in label_paths(image)}
    return sorted(file for file in unread if file[:-4] not in taken and holds_labels(file))


def misplaced_labels(unlabelled: Sequence[str], top: Path) -> list[str]:
    """The label files below `top` that belong to no image, and seem meant for the `unlabelled` ones.

    They have nearly such an image's name, or are enough for half of them and lie in folders where none is used.
    """
    files = list(_some_files(top, _SEARCHED + 4 * len(unlabelled)))
    taken = {label[:-4] for image in files if is_image(image) for label in label_paths(image)}
    folders = defaultdict(list)
    for file in files:
        if file[-4:].lower() in (".txt", ".xml"):
            folders[file.rpartition(os.sep)[0]].append(file)
    unused = (each for each in folders.values() if taken.isdisjoint(file[:-4] for file in each))
    strays = [file for each in unused for file in each if file[-4:].lower() == ".txt" and holds_labels(file)]
    wanted = set(map(loose_stem, unlabelled))
    near = [file for file in files if loose_stem(file) in wanted]
    used = {find_label(image) for image in filter(is_image, near)}
    near = [file for file in near if file not in used and holds_labels(file)]
    return near or (strays if 2 * len(strays) >= len(unlabelled) else [])


def has_labelled_images(folder: Path) -> bool:
    return any(map(find_label, filter(is_image, _some_files(folder, _SEARCHED))))


def _some_files(folder: Path, most: int) -> Iterator[str]:
    with suppress(InputError):  # a list may lie anywhere, also above folders that are closed, or very large
        yield from islice(visible_files(folder.absolute(), set()), most)


def loose_stem(path: str) -> str:
    """A file's name up to its first dot, in lower case."""
    return os.path.basename(path).partition(".")[0].casefold()
