"""Telling which form a dataset has, and choosing a split of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from yolo_engine.data import coco, voc, yolo_layouts
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.paths import visible
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

_VALIDATION = ("val", "valid", "validation")
_BY_SUFFIX = {
    ".data": yolo_layouts.data_file_splits,
    ".yaml": yolo_layouts.yaml_splits,
    ".yml": yolo_layouts.yaml_splits,
    ".json": coco.splits,
}


def load_dataset(path: PathLike, split: str | None = None) -> Dataset:
    """Open a .data file, image list, YOLO folder, data.yaml, VOC folder or COCO .json.

    With no `split`, a divided dataset gives `train`, or else `trainval`, or else its first.
    `val`, `valid` and `validation` stand for one another.
    """
    splits = _splits(Path(path))
    names = [name for name in splits if name]
    if split is None:
        split = _first_of(("train", "trainval"), names) or next(iter(splits))
    elif split not in splits:
        found = _first_of(_VALIDATION if split in _VALIDATION else [split], names)
        if found is None:
            choice = f"choose from {', '.join(names)}" if names else "it is not divided, so name none"
            raise InputError(f"{path} has no split {split!r}; {choice}")
        split = found
    dataset = splits[split]()
    dataset.split = split
    return dataset


def list_splits(path: PathLike) -> list[str]:
    """The names of a dataset's splits: none if it is not divided."""
    return [name for name in _splits(Path(path)) if name]


def validation_split(path: PathLike) -> str | None:
    """The split that is held out from training: `val` under any spelling, or else `test`, or else None."""
    return _first_of((*_VALIDATION, "test"), list_splits(path))


def _first_of(wanted: Sequence[str], names: Sequence[str]) -> str | None:
    """Case and a trailing year, as in val2017, do not count."""
    return next((name for want in wanted for name in names if name.lower().rstrip("0123456789") == want), None)


def _splits(path: Path) -> Splits:
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return _BY_SUFFIX.get(path.suffix.lower(), yolo_layouts.list_splits)(path)
    for pattern in ("data.yaml", "dataset.yaml", "*.data"):
        if len(described := visible(path, pattern)) == 1:
            return _splits(described[0])
    return voc.folder_splits(path) or coco.folder_splits(path) or yolo_layouts.folder_splits(path)
