"""The record of which images a training run learned from, and which it was scored on."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_engine import run_files
from yolo_engine.data.dataset import Dataset
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, read_text
from yolo_engine.progress import track

VERSION = 1
_BLOCKS, _BLOCK_BYTES = 4, 16_384


@dataclass(frozen=True)
class RunSplits:
    """A run's splits.json. Images are known by their bytes, so a dataset may be moved, copied or renamed."""

    root: str  # the folder that held all of the images
    train: dict[str, str]  # each image's path below `root`, and its fingerprint
    val: dict[str, str]
    is_held_out: bool  # the run chose `val` itself, from a dataset that had no such split

    @classmethod
    def of(cls, training: Dataset, validation: Dataset | None, is_held_out: bool) -> RunSplits:
        parts = [[os.path.abspath(path) for path in (part.paths if part else ())] for part in (training, validation)]  # noqa: PTH100
        root = os.path.commonpath([os.path.dirname(path) for paths in parts for path in paths])  # noqa: PTH120
        start = len(root.rstrip(os.sep)) + 1
        train, val = (dict(zip((path[start:] for path in paths), _fingerprints(paths), strict=True)) for paths in parts)
        return cls(root, train, val, is_held_out)

    @classmethod
    def beside(cls, weights: PathLike | None) -> RunSplits | None:
        """The record of the run that wrote `weights`, if there is one."""
        if (path := run_files.beside(weights, run_files.SPLITS)) is None:
            return None
        text = read_text(path)
        try:
            stored = json.loads(text)
            if stored["version"] <= VERSION:
                return cls(stored["root"], dict(stored["train"]), dict(stored["val"]), stored["held_out"])
        except ValueError, KeyError, TypeError:
            raise InputError(f"{path} is damaged; delete it, and resume the run to write it again") from None
        raise InputError(f"{path} has format version {stored['version']}; upgrade yolo-engine to read it")

    def to_text(self) -> str:
        parts = {"train": self.train, "val": self.val}
        return json.dumps({"version": VERSION, "root": self.root, "held_out": self.is_held_out, **parts}, indent=1)

    def trained_on(self, dataset: Dataset) -> np.ndarray:
        """The indices of the dataset's images that the run learned from."""
        learned = set(self.train.values()) - {""}
        return np.flatnonzero([mark in learned for mark in _fingerprints(dataset.paths)])

    def held_out(self, dataset: Dataset) -> np.ndarray:
        """The indices of the images that the run held out, or none unless `dataset` has most of those that it split."""
        marks = _fingerprints(dataset.paths) if self.is_held_out else []
        learned, kept_back = (set(part.values()) - {""} for part in (self.train, self.val))
        if 2 * len((learned | kept_back).intersection(marks)) <= len(learned | kept_back):
            return np.zeros(0, np.int64)
        return np.flatnonzero([mark in kept_back for mark in marks])


def _fingerprints(paths: Sequence[str]) -> list[str]:
    return [_fingerprint(path) for path in track(paths, "Identifying images")]


def _fingerprint(path: str) -> str:
    """A hash of a file's size and of 64 KiB spread evenly over it. It is empty if the file cannot be read."""
    try:
        with Path(path).open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(b"%d " % size)
            for block in range(_BLOCKS):
                file.seek(size * block // _BLOCKS)
                digest.update(file.read(_BLOCK_BYTES))
    except OSError:
        return ""
    return digest.hexdigest()[:24]
