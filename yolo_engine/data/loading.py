"""Telling which format a dataset has, and choosing a split of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.descriptions import description_in
from yolo_engine.data.formats import FORMATS
from yolo_engine.data.paths import Location, names_in
from yolo_engine.data.splits import split_role, splits_for
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike

_PARTS = ("images", "jpegimages", "annotations", "labels", "data")


def load_dataset(path: PathLike, split: str | None = None, *, working_folder_first: bool = False) -> Dataset:
    """Open a dataset in any of the `FORMATS`.

    With no `split`, a divided dataset gives `train`, or else `trainval`, or else its first that is not held out.
    A split is found in any case or spelling: `val`, `valid` and `Validation` stand for one another.
    With `working_folder_first`, relative paths in Darknet's files start from the working folder if they fit there.
    """
    splits = _splits(Path(path), working_folder_first)
    names = [name for name in splits if name]
    if split is None:
        held_out = (*splits_for("val", names), *splits_for("test", names))
        others = [name for name in names if name not in held_out]
        split = _first(splits_for("train", names) or splits_for("trainval", names) or others or names, path)
    elif split not in splits:
        role = None if split[-1:].isdigit() else split_role(split)  # val2014 is not val2017
        found = [name for name in names if name.lower() == split.lower()] or (splits_for(role, names) if role else [])
        if not found:
            choice = f"choose from {', '.join(names)}" if names else "it is not divided, so name none"
            raise InputError(f"{path} has no split {split!r}; {choice}")
        split = _first(found, path)
    dataset = splits[split]()
    dataset.split = split
    return dataset


def list_splits(path: PathLike, *, working_folder_first: bool = False) -> list[str]:
    """The names of a dataset's splits: none if it is not divided."""
    return [name for name in _splits(Path(path), working_folder_first) if name]


def validation_split(path: PathLike, *, working_folder_first: bool = False) -> str | None:
    """The split that is held out from training: `val` under any spelling, or else `test`, or else None."""
    names = list_splits(path, working_folder_first=working_folder_first)
    return _first(splits_for("val", names) or splits_for("test", names), path)


def _first(fitting: Sequence[str], path: PathLike) -> str | None:
    if len(fitting) > 1:
        notice(f"{path}: taking the split {fitting[0]}, and leaving out {', '.join(fitting[1:])}")
    return next(iter(fitting), None)


def _splits(path: Path, working_folder_first: bool) -> Splits:
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() and (inner := description_in(path) or _only_subfolder(path)):
        return _splits(inner, working_folder_first)
    location = Location(path, working_folder_first)
    return next(splits for find_splits in FORMATS if (splits := find_splits(location)))


def _only_subfolder(folder: Path) -> Path | None:
    """The folder that an archive was wrapped in."""
    held = [folder / name for name in names_in(folder)[:3] if name != "__MACOSX"]
    if len(held) != 1 or not held[0].is_dir() or held[0].is_symlink():
        return None
    return None if held[0].name.lower() in _PARTS or split_role(held[0].name) else held[0]
