"""The images of a run, checked against the model before any work starts."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from yolo_engine.darknet import Architecture
from yolo_engine.data import Dataset, load_dataset, validation_split
from yolo_engine.errors import notice
from yolo_engine.files import PathLike


@dataclass(frozen=True)
class RunData:
    """What a run learns from and is scored on."""

    training: Dataset
    validation: Dataset | None
    names: tuple[str, ...]  # one for each of the model's classes

    @classmethod
    def load(cls, architecture: Architecture, path: PathLike, split: str | None, val_split: str | None) -> "RunData":
        """By default the split `val` validates. `test` never does unasked: choosing weights by it would spoil it."""
        training = load_dataset(path, split)
        training.verify(classes=architecture.classes)
        if val_split is None and (held_out := validation_split(path)) and not held_out.lower().startswith("test"):
            val_split = held_out
        validation = None if val_split is None else load_dataset(path, val_split)
        if validation is None:
            notice(f"{path} has no val split, so no mAP is measured and best.weights is the last; see --val-split")
        else:
            validation.verify(classes=architecture.classes)
            if both := len(set(training.paths) & set(validation.paths)):
                notice(f"{both} of the images of {validation} are also trained on, so its mAP will be too high")
        names = training.names[: architecture.classes]
        return cls(training, validation, (*names, *map(str, range(len(names), architecture.classes))))

    @property
    def digest(self) -> str:
        """Of the images' file names, in order, so that it survives a move of the whole dataset."""
        names = [[Path(path).name for path in part.paths] for part in (self.training, self.validation) if part]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()
