"""The seam between `Detector` and whatever runs the network. Nothing on this side of it imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Protocol

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.ops.types import BoxBatch


@dataclass(frozen=True)
class Selection:
    """Which boxes to keep: the arguments of `ops.postprocess` that may change from call to call."""

    conf: float = 0.25  # keep scores strictly above this
    iou: float = 0.45  # suppress a box whose overlap with a better one is strictly above this; 1 suppresses nothing
    agnostic: bool = False  # boxes of different classes suppress each other too
    max_detections: int | None = None  # keep at most this many, the best, in each image
    best_class: bool = False  # a box counts only for its best class
    best_in_cell: bool = False  # a grid cell gives only its best box
    clip: bool = True  # cut boxes to the image, after suppression

    def __post_init__(self) -> None:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise InputError(f"{name} is a fraction from 0 to 1, not {value}")
        cap = self.max_detections
        if cap is not None and (not isinstance(cap, Integral) or cap < 1):
            raise InputError(f"max_detections is a whole number from 1 up, not {cap}")


class Runtime(Protocol):
    """Resizes, runs the network, decodes and suppresses. It may be called from several threads at once."""

    batch_size: int
    """How many images it would like at a time. It accepts any number from one up."""

    def __call__(self, images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        """From uint8 [h, w, C] images of any sizes to NumPy boxes in their pixels, which no later call changes."""
        ...
