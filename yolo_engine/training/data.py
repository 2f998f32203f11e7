"""The images of a run, checked against the model before any work starts."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from yolo_engine import zoo
from yolo_engine.darknet import Architecture, read_names
from yolo_engine.data import Dataset, load_dataset, validation_split
from yolo_engine.errors import notice
from yolo_engine.evaluation.classes import are_numbers, canonical
from yolo_engine.files import PathLike


@dataclass(frozen=True)
class RunData:
    """What a run learns from and is scored on."""

    training: Dataset
    validation: Dataset | None
    names: tuple[str, ...]  # one for each of the model's classes
    class_ids: tuple[int, ...]  # for each class of `training`, its number in the model

    @classmethod
    def load(cls, architecture: Architecture, path: PathLike, split: str | None, val_split: str | None) -> RunData:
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
        return cls(training, validation, *_classes(architecture, training))

    def folder_around(self, path: Path) -> Path | None:
        """The folder that was searched for these images, if `path` lies within one."""
        places = (place for part in (self.training, self.validation) if part for place in part.index_files)
        return next((place for place in places if path.resolve().is_relative_to(place.resolve())), None)

    @property
    def digest(self) -> str:
        """Of the images' file names and any renumbering of classes. It survives a move of the dataset."""
        names = [[Path(path).name for path in part.paths] for part in (self.training, self.validation) if part]
        renumbered = self.class_ids != tuple(range(len(self.class_ids)))
        return hashlib.sha256(json.dumps([names, self.class_ids] if renumbered else names).encode()).hexdigest()


def _classes(architecture: Architecture, dataset: Dataset) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """`detect` will label results from the cfg's .names, so where that lists the dataset's classes, its order rules."""
    file = zoo.find_names(architecture)
    listed = read_names(file) if file and dataset.named else []
    if listed and not are_numbers(listed) and tuple(listed) != dataset.names:
        numbers = {canonical(name): number for number, name in enumerate(listed)}
        found = tuple(numbers.get(canonical(name), -1) for name in dataset.names)
        if len(listed) == architecture.classes and -1 not in found and len(set(found)) == len(found):
            return tuple(listed), found
        notice(
            f"{file} does not list the classes of {dataset}, so `detect` would misname them; `new` refits both files"
        )
    names = dataset.names[: architecture.classes]
    return (*names, *map(str, range(len(names), architecture.classes))), tuple(range(len(dataset.names)))
