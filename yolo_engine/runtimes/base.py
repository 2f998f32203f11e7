"""The seam between `Detector` and whatever runs the network. Nothing on this side of it imports torch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from yolo_engine import ops
from yolo_engine.darknet import Architecture
from yolo_engine.defaults import CONF, IOU
from yolo_engine.errors import InputError
from yolo_engine.ops.types import BoxBatch, Size


@dataclass(frozen=True)
class Selection:
    """Which boxes to keep: the arguments of `ops.postprocess` that may change from call to call."""

    conf: float = CONF  # keep scores strictly above this
    iou: float = IOU  # suppress a box whose overlap with a better one is strictly above this; 1 suppresses nothing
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


def both_sides(size: int | Size | None) -> Size | None:
    """Width and height, from one number or two."""
    if size is None:
        return None
    sides = np.ravel(size)
    if sides.size not in (1, 2) or sides.dtype.kind not in "iu":
        raise InputError(f"size is one whole number, or (width, height), not {size!r}")
    return int(sides[0]), int(sides[-1])


class Unsupported(Exception):
    """Why a runtime cannot run a network."""


class Runtime:
    """Resizes, runs the network, decodes and suppresses. It may be called from several threads at once."""

    name: str
    batch_size = 1  # how many images it would like at a time; it accepts any number
    lanes = 1  # how many calls it would like at a time
    channels_last = False
    kernel_threads: Callable[[], AbstractContextManager[None]] = nullcontext

    def __init__(self, architecture: Architecture, letterbox: bool) -> None:
        self.architecture, self.letterbox = architecture, letterbox
        self.size = architecture.input_size
        self._heads, self._diou_beta = architecture.heads, architecture.diou_beta

    def for_streams(self) -> Runtime:
        """The same network, set up for the most images a second instead of the quickest answer to one."""
        return self

    def __call__(self, images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        """From uint8 [h, w, C] images of any sizes to NumPy boxes in their pixels, which no later call changes."""
        return self.read_out(self.forward(self.prepare(images)), images, selection)

    def prepare(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The network's input."""
        with self.kernel_threads():
            return ops.preprocess(images, self.size, letterbox=self.letterbox, channels_last=self.channels_last)

    def forward(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        """Each head's raw input."""
        raise NotImplementedError

    def read_out(self, outputs: Sequence[np.ndarray], images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        """The final boxes."""
        sizes = [(image.shape[1], image.shape[0]) for image in images]
        rules = {"letterbox": self.letterbox, "diou_beta": self._diou_beta, **vars(selection)}
        with self.kernel_threads():
            return ops.postprocess(outputs, self._heads, self.size, sizes, **rules)
