"""Which of a dataset's images `eval` scores, and how many of them the model has seen."""

from typing import NamedTuple

from yolo_engine.data import Dataset, list_splits, load_dataset, validation_split
from yolo_engine.data.run_splits import RunSplits
from yolo_engine.data.splits import split_role, splits_for
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike

_WHOLE, _HELD_OUT = "all", "held-out"


class Selection(NamedTuple):
    dataset: Dataset
    trained_on: int | None  # of its images; None unless the weights lie in a run's folder
    remarks: list[str]  # what a reader of the score must know


class Selector:
    """Opens the split that is asked for, so that its faults show early. A run's weights may then narrow it."""

    def __init__(self, path: PathLike, split: str | None) -> None:
        self._path, self._asked, names = path, split, list_splits(path)
        self._wants_held_out = split not in names and (
            split == _HELD_OUT or (split_role(split or "val") == "val" and not splits_for("val", names))
        )
        if split is None:
            split = validation_split(path)
        elif self._wants_held_out or (split == _WHOLE and not names):
            split = None
        self.dataset, self._is_fallback = load_dataset(path, split), split is None

    def select(self, weights: PathLike | None) -> Selection:
        """The part that the run which wrote `weights` held out stands in for a missing `val` split."""
        run, dataset, remarks = RunSplits.beside(weights), self.dataset, []
        if run and run.is_held_out and self._wants_held_out:
            whole = dataset if self._is_fallback else load_dataset(self._path)
            if len(held := run.held_out(whole)):
                dataset = whole.subset(held, _HELD_OUT)
                other = f"--split {whole.split or _WHOLE} scores them all"
                remarks.append(f"scoring the {len(held)} of {len(whole)} images that the run held out; {other}")
        if dataset is self.dataset and self._is_fallback:
            if self._asked and self._wants_held_out:
                raise InputError(f"{self._path} has no split {self._asked!r}, and the model held none of it out")
            if dataset.split:
                remarks.append(f"{self._path} has no val or test split, so {dataset.split} is scored")
        trained_on = len(run.trained_on(dataset)) if run else None
        if trained_on:
            remarks.append(_too_high(trained_on, dataset))
        return Selection(dataset, trained_on, remarks)


def notice_trained_on(dataset: Dataset, weights: PathLike | None) -> None:
    """Say how many of the images to be scored were learned by the run that wrote `weights`, if any were."""
    if (run := RunSplits.beside(weights)) and (trained_on := len(run.trained_on(dataset))):
        notice(_too_high(trained_on, dataset))


def _too_high(trained_on: int, dataset: Dataset) -> str:
    return f"{trained_on} of the {len(dataset)} scored images were trained on, so the score is too high"
