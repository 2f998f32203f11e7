"""Where an image's YOLO label file lies, and which label files belong to no image."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH118, PTH119, PTH123, PTH206

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from yolo_engine.data.paths import is_image, names_in, without_suffix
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


def labels_without_image(images: Sequence[str]) -> list[str]:
    """The label files in these images' label folders that are neither theirs nor another image's."""
    taken: set[str] = set()
    places: set[str] = set()
    for folder, names in _names_by_folder(images).items():
        stems = {without_suffix(name) for name in (*names, *filter(is_image, names_in(folder)))}
        for place in filter(os.path.isdir, label_folders(folder)):
            places.add(place)
            taken.update(place + stem for stem in stems)
    files = (place + name for place in places for name in names_in(place))
    return sorted(file for file in files if file[:-4] not in taken and holds_labels(file))


def misplaced_labels(unlabelled: Sequence[str], top: Path) -> list[str]:
    """The files below `top` that hold labels under nearly the name of an `unlabelled` image, and are no other's."""
    wanted, near = {loose_stem(image) for image in unlabelled}, []
    with suppress(InputError):  # a list may lie anywhere, also above folders that are closed, or very large
        for file in islice(visible_files(top, set()), _SEARCHED + 4 * len(unlabelled)):
            near += [file] * (loose_stem(file) in wanted)
    taken = {find_label(image) for image in filter(is_image, near)}
    return [file for file in near if file not in taken and holds_labels(file)]


def loose_stem(path: str) -> str:
    """A file's name up to its first dot, in lower case."""
    return os.path.basename(path).partition(".")[0].casefold()


def _names_by_folder(images: Sequence[str]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for image in images:
        folder, _, name = image.rpartition(os.sep)
        names.setdefault(folder, []).append(name)
    return names
