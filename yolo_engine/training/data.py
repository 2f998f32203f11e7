"""The images of a run, and how their classes are numbered in the model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolo_engine.data import Dataset, load_dataset, validation_split
from yolo_engine.data.classes import by_name, map_classes
from yolo_engine.data.splits import split_role
from yolo_engine.errors import notice
from yolo_engine.files import PathLike


@dataclass(frozen=True)
class RunData:
    """What a run learns from and is scored on. Until `for_model` is called, the classes are the dataset's own."""

    training: Dataset
    validation: Dataset | None
    names: tuple[str, ...]  # one for each of the model's classes
    class_ids: tuple[int, ...]  # for each class of `training`, its number in the model
    held_out: tuple[int, ...] = ()  # where `validation` was cut from the training split: its images' indices there

    @classmethod
    def load(
        cls, path: PathLike, split: str | None = None, val_split: str | None = None, darknet: bool = False
    ) -> RunData:
        """By default the split `val` validates. `test` never does unasked: choosing weights by it would spoil it."""
        training = load_dataset(path, split, working_folder_first=darknet)
        training.verify()
        if val_split is None:
            found = validation_split(path, working_folder_first=darknet)
            val_split = found if found and split_role(found) != "test" else None
        validation = None if val_split is None else load_dataset(path, val_split, working_folder_first=darknet)
        names = training.names
        if validation is not None:
            validation.verify()
            if both := len(set(training.paths) & set(validation.paths)):
                notice(f"{both} of the images of {validation} are also trained on, so its mAP will be too high")
            if not (training.named or validation.named):
                names = max(names, validation.names, key=len)
        return cls(training, validation, names, tuple(range(len(training.names))))

    def holding_out(self, indices: Sequence[int]) -> RunData:
        """With these images moved from `training` to `validation`. With none, nothing changes."""
        if not indices:
            return self
        rest = np.setdiff1d(np.arange(len(self.training)), indices)
        training, validation = self.training.subset(rest), self.training.subset(indices, "held out")
        return replace(self, training=training, validation=validation, held_out=tuple(indices))

    def for_model(self, names: Sequence[str], owner: object) -> RunData:
        """With the classes numbered as in `names`, which `owner` has. An object of any other class is refused."""
        for part in filter(None, (self.validation, self.training)):  # training comes last, and leaves its numbers
            if not by_name(part.classes, names):
                part.refuse_classes_from(len(names))  # which names the file and the line
            used = np.unique(part.labels.class_ids).tolist() if part is self.training else ()
            class_ids = map_classes(part.classes, names, part, owner, needed=used)
        return replace(self, names=tuple(names), class_ids=tuple(class_ids.tolist()))

    def folder_around(self, path: Path) -> Path | None:
        """The folder that was searched for these images, if `path` lies within one."""
        places = (place for part in (self.training, self.validation) if part for place in part.index_files)
        return next((place for place in places if path.resolve().is_relative_to(place.resolve())), None)

    def digest(self, renumbering: Sequence[int] = ()) -> str:
        """Of the images' file names. It survives a move of the dataset."""
        names = [[Path(path).name for path in part.paths] for part in (self.training, self.validation) if part]
        renumbered = tuple(renumbering) != tuple(range(len(renumbering)))
        return hashlib.sha256(json.dumps([names, renumbering] if renumbered else names).encode()).hexdigest()
