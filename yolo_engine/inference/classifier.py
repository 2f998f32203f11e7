"""A model, ready to say what an image shows."""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from yolo_engine import ops, zoo
from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.classification import Classification
from yolo_engine.inference.model import Model, wrong_kind
from yolo_engine.inference.names import Names
from yolo_engine.inference.streaming import ErrorHandler, Frame, Images, stream_through
from yolo_engine.media.images import ImageSource
from yolo_engine.ops.types import Size
from yolo_engine.runtimes.base import Runtime, both_sides

if TYPE_CHECKING:
    import torch


class Classifier(Model):
    """Classifies whole images with a Darknet model. The arguments are those of `Detector`, but for one.

    fit  "crop", the default, resizes the shorter side to the input's width and takes the centre, as AlexeyAB's
         Darknet does; "letterbox" is what pjreddie's does; "stretch" fills the input
    """

    FITS = ("crop", "letterbox", "stretch")

    def __init__(
        self,
        cfg: PathLike,
        weights: PathLike | None = None,
        *,
        names: Names | None = None,
        fit: str | None = None,
        device: str | torch.device | None = None,
        half: bool = False,
        size: int | tuple[int, int] | None = None,
        runtime: str | None = None,
        int8: PathLike | None = None,
    ) -> None:
        architecture = zoo.find_architecture(cfg, weights, both_sides(size))
        self._open(architecture, weights, names, fit, device, half, runtime, int8)

    def _accept(self, architecture: Architecture) -> str:
        if not architecture.class_scores:
            raise wrong_kind(architecture, "classify images")
        if (tree := architecture.tree) and len(tree) != architecture.class_scores:
            raise InputError(f"{architecture.path} changes the number of classes after the [softmax] with its tree")
        return "crop"

    def __call__(self, image: ImageSource, top: int = 5, *, keep_images: bool = False) -> Classification:
        """The `top` likeliest classes of a file, a PIL image or a uint8 RGB array. Equal scores rank by class id."""
        frame = Frame.read(image, self.architecture.input.channels, copy=keep_images)
        return self._classify(_checked(top), keep_images, self._runtime, [frame])[0]

    def stream(
        self,
        sources: Images | PathLike,
        top: int = 5,
        *,
        keep_images: bool = False,
        on_error: ErrorHandler | None = None,
        batch_size: int | None = None,
    ) -> Iterator[Classification]:
        """Yield what a call gives for each image, in order. The other arguments are those of `Detector.stream`."""
        work = partial(self._classify, _checked(top), keep_images)
        return stream_through(self._runtime, work, sources, batch_size, on_error)

    def _classify(self, top: int, keep_images: bool, runtime: Runtime, frames: Sequence[Frame]) -> list[Classification]:
        images = [frame.pixels for frame in frames]
        batch = centre_crop(images, runtime.size) if self.fit == "crop" else runtime.prepare(images)
        (output,) = runtime.forward(batch)
        table, results = output.reshape(len(frames), -1).astype(np.float32, copy=False), []
        if tree := self.architecture.tree:
            table = tree.absolute(table)
        for scores, (pixels, source, number, time) in zip(table, frames, strict=True):
            best, image = _best(scores, top), pixels if keep_images else None
            results.append(Classification(scores[best], best, self.names, source, image, number, time))
        return results


def centre_crop(images: Sequence[np.ndarray], size: Size) -> np.ndarray:
    """A channels-last batch [B, C, H, W], as from resize_min and then crop_image in AlexeyAB's Darknet.

    Only the pixels that the crop keeps are computed. Where it reaches past the image, the edge repeats.
    """
    batch = np.empty((len(images), size[1], size[0], images[0].shape[2]), np.float32).transpose(0, 3, 1, 2)
    for image, out in zip(images, batch, strict=True):
        sides, spans = image.shape[1::-1], []
        for side, kept in zip(sides, size, strict=True):
            resized = side * size[0] // min(sides)
            step, first = (side - 1) / max(resized - 1, 1), int((resized - kept) / 2)
            start = (first - 0.5) * step + 0.5  # Darknet lines up the corner pixels, and `augment` the edges
            spans.append((start, start + kept * step))
        (left, right), (top, bottom) = spans
        ops.augment(image, (left, top, right, bottom), out)
    return batch


def _checked(top: int) -> int:
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top is a whole number from 1 up, not {top}")
    return top


def _best(scores: np.ndarray, top: int) -> np.ndarray:
    """The ids of the highest finite scores."""
    ids = np.flatnonzero(np.isfinite(scores))
    if len(ids) > top:
        ids = ids[scores[ids] >= np.partition(scores[ids], -top)[-top]]
    return ids[np.argsort(-scores[ids], kind="stable")[:top]]
