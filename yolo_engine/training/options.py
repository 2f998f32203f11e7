"""What a caller may choose about a run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from yolo_engine.errors import InputError
from yolo_engine.ops.types import Size


@dataclass(frozen=True)
class Progress:
    """What `train` tells its callback after each step."""

    step: int  # from 1
    steps: int  # in the whole run
    epoch: float  # how many times each image has been shown
    rate: float  # the learning rate
    loss: float  # per image
    parts: dict[str, float]  # of the loss: "box", "object" and "class"
    map: float | None  # on the validation split, if this step measured it


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `train`, and those that only Darknet's command lines set."""

    weights: Path | None = None
    scratch: bool = False
    epochs: int | None = None
    size: Size | None = None
    patience: int | None = None
    refit: bool = True
    hold_out: bool = True
    resume: bool = False
    split: str | None = None
    val_split: str | None = None
    out: Path | None = None
    seed: int = 0
    device: str | None = None
    amp: bool = True
    val_every: int | None = None
    until: int | None = None
    callback: Callable[[Progress], object] | None = None
    prefix: str = ""  # of the names of the files in `out`
    darknet: bool = False  # the cfg stays as it is, the dataset names the classes, and nothing is held out
    always_measure: bool = False  # with no validation split, measure mAP on the training images

    def __post_init__(self) -> None:
        for name, least in {"epochs": 1, "patience": 1, "val_every": 1, "until": 1, "seed": 0}.items():
            value = getattr(self, name)
            if value is not None and not (hasattr(value, "__index__") and value >= least):
                raise InputError(f"{name} is a whole number from {least} up, not {value!r}")
        if self.scratch and self.weights:
            raise InputError("--scratch starts from random weights, so it cannot go with --weights")
