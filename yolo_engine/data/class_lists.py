"""Which list of classes a folder's YOLO labels count in, and one numbering for folders whose lists differ."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yolo_engine.data.classes import are_numbers, map_classes, match_names
from yolo_engine.data.descriptions import ClassList, description_in, read_description
from yolo_engine.data.label_files import label_folders
from yolo_engine.data.paths import visible
from yolo_engine.data.splits import split_role
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

_WRITTEN_WITH_LABELS = ("classes.txt", "_darknet.labels")  # by labelImg and Label Studio, and by Roboflow
_DARKNETS_OWN = ("coco.names", "voc.names", "9k.names", "openimages.names")  # in data/, beside users' images
_INNER_FOLDER = re.compile(r"(JPEG)?images|imgs?|obj_.+_data", re.IGNORECASE)


class Renumbering(NamedTuple):
    """How one folder's class numbers become the dataset's."""

    own: ClassList
    numbers: Sequence[int]  # -1 for a class that the dataset lacks


def class_list_for(image: PathLike, top: PathLike | None = None) -> ClassList | None:
    """The list that an image's label file counts its classes in: the nearest one, in its folder or above.

    The search climbs as far as `top`, the dataset's folder, and out of folders such as `images` and `train`.
    """
    return class_list_near(Path(os.path.abspath(image)).parent, top)  # noqa: PTH100


def class_list_near(folder: Path, top: PathLike | None = None) -> ClassList | None:
    return next(filter(None, map(class_list_in, _places(folder, top))), None)


def class_list_in(folder: Path) -> ClassList | None:
    """The list that a labelling tool left in this folder, or its description's, or its only .names file."""
    if found := _first_of(folder / name for name in _WRITTEN_WITH_LABELS):
        return found
    if described := description_in(folder):
        with suppress(InputError):  # it is reported when it is opened as the dataset
            if isinstance(listed := read_description(described).classes(), ClassList):
                return listed
    only = files if len(files := visible(folder, "*.names")) == 1 else []
    return _first_of([*only, folder / "labels.txt"])


def unite_classes(
    folders: Iterable[str], declared: ClassList | None, top: Path
) -> tuple[ClassList | None, dict[str, Renumbering]]:
    """The dataset's classes, and a renumbering for each folder of images whose own list has another order.

    The classes are the `declared` ones or else those of all the folders' lists, in the order in which they appear.
    """
    known: dict[Path, ClassList | None] = {}

    def list_in(place: Path) -> ClassList | None:
        if place not in known:
            # Where the description lies, other .names files and descriptions may be those of other models.
            shared = declared and (top.is_relative_to(place) or place == declared.file.absolute().parent)
            known[place] = _first_of(place / name for name in _WRITTEN_WITH_LABELS) if shared else class_list_in(place)
            if declared and (found := known[place]) and found.file.name in _DARKNETS_OWN:
                known[place] = None
        return known[place]

    own = {folder: next(filter(None, map(list_in, _places(Path(folder), top))), None) for folder in folders}
    lists = {listed.file: listed for listed in own.values() if listed and not are_numbers(listed.names)}
    if not lists or (declared and are_numbers(declared.names)):
        return declared or next(filter(None, own.values()), None), {}
    united = declared or _union(list(lists.values()))
    tables = {file: map_classes(listed.names, united.names, needed=()).tolist() for file, listed in lists.items()}
    differing = {file: table for file, table in tables.items() if table != list(range(len(table)))}
    if differing and not declared and (bare := [folder for folder, listed in own.items() if not listed]):
        raise InputError(
            f"{bare[0]} has no list of classes, and {united.file} and {next(iter(differing))} disagree; "
            "copy the right one into it"
        )
    return united, {
        folder: Renumbering(listed, differing[listed.file])
        for folder, listed in own.items()
        if listed and listed.file in differing
    }


def _union(lists: Sequence[ClassList]) -> ClassList:
    names = list(lists[0].names)
    for listed in lists[1:]:
        numbers = match_names(listed.names, names)
        names += [name for name, number in zip(listed.names, numbers, strict=True) if number < 0]
    return ClassList(lists[0].file, names)


def _first_of(files: Iterable[Path]) -> ClassList | None:
    lists = (ClassList.read(file) for file in files if os.path.isfile(file))  # noqa: PTH113
    return next((listed for listed in lists if listed.names), None)


def _places(folder: Path, top: PathLike | None) -> Iterator[Path]:
    """`folder` and those above it that are part of its dataset, each after the `labels` folder that mirrors it."""
    mirrors = filter(os.path.isdir, label_folders(str(folder))[:-1])
    tops = [Path(os.path.commonpath([mirror, folder])) for mirror in mirrors][:1]
    tops += [] if top is None else [Path(os.path.abspath(top))]  # noqa: PTH100
    while True:
        yield from map(Path, label_folders(str(folder)))
        inside = any(top in folder.parents for top in tops)
        if not (inside or _INNER_FOLDER.fullmatch(folder.name) or split_role(folder.name)):
            return
        folder = folder.parent
