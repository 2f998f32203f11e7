"""A model, ready to find objects."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yolo_engine import ops, zoo
from yolo_engine.darknet import Architecture
from yolo_engine.defaults import CONF, IOU
from yolo_engine.files import PathLike
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.model import Model, wrong_kind
from yolo_engine.inference.names import Classes, Names, class_mask
from yolo_engine.inference.streaming import ErrorHandler, Frame, Images, stream_through
from yolo_engine.media.images import ImageSource
from yolo_engine.runtimes.base import Runtime, Selection, both_sides

if TYPE_CHECKING:
    import torch


class Request(NamedTuple):
    """The checked options of a call or a stream."""

    selection: Selection
    wanted: np.ndarray | None  # [classes] bool; None for all
    keep_images: bool


class Detector(Model):
    """Finds objects with a Darknet model. One detector may be called from several threads at once.

    cfg      a .cfg file, a training run's folder, or the name of a bundled model
    weights  a .weights file; by default found or downloaded by `zoo.find_weights`
    names    a .names file or the names themselves; by default found by `zoo.find_names`, or else the class numbers
    fit      "stretch" or "letterbox"; by default as the cfg's `letter_box` says
    device   "cpu", "cuda" or "cuda:N"; by default a GPU if there is one
    half     on a GPU, run the network in float16: faster, but no longer Darknet's exact answers
    size     the network's input, as (width, height) or one number for both; by default the cfg's
    runtime  "native" or "torch"; by default native on a CPU and torch on a GPU
    int8     a file that `calibrate` wrote: run on the CPU in 8-bit integers, faster and a little less accurate
    hier     for a class tree: descend it as pjreddie's Darknet does, with this threshold, not by AlexeyAB's rule
    class_map  for a class tree: a .map file, whose nodes become the classes
    """

    FITS = ("stretch", "letterbox")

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
        hier: float | None = None,
        class_map: PathLike | None = None,
    ) -> None:
        architecture = zoo.find_architecture(cfg, weights, both_sides(size)).with_tree_rule(hier, class_map)
        self._open(architecture, weights, names, fit, device, half, runtime, int8)
        self.files += [Path(class_map)] if class_map else []

    def _accept(self, architecture: Architecture) -> str:
        if not architecture.heads:
            raise wrong_kind(architecture, "find objects")
        return "letterbox" if architecture.letterbox else "stretch"

    def __call__(
        self,
        image: ImageSource,
        conf: float = CONF,
        iou: float = IOU,
        *,
        classes: Classes = None,
        agnostic: bool = False,
        max_detections: int | None = None,
        best_class: bool = False,
        best_in_cell: bool = False,
        clip: bool = True,
        keep_images: bool = False,
    ) -> Detections:
        """Find the objects in a file, a PIL image or a uint8 RGB array.

        conf            keep scores above this
        iou             drop a box that overlaps a better one of its class by more than this; 1 drops nothing
        classes         keep only these, by name or id; the others suppress nothing
        agnostic        boxes of different classes suppress each other too
        max_detections  keep at most this many, the best
        best_class      a box counts only for its best class
        best_in_cell    a grid cell gives only its best box
        clip            cut the boxes to the image, after suppression
        keep_images     put the pixels in the result's `image`
        """
        selection = Selection(conf, iou, agnostic, max_detections, best_class, best_in_cell, clip)
        request = Request(selection, class_mask(self.names, classes), keep_images)
        return self._detect(request, Frame.read(image, self.architecture.input.channels, copy=keep_images))

    def stream(
        self,
        sources: Images | PathLike,
        conf: float = CONF,
        iou: float = IOU,
        *,
        classes: Classes = None,
        agnostic: bool = False,
        max_detections: int | None = None,
        best_class: bool = False,
        best_in_cell: bool = False,
        clip: bool = True,
        keep_images: bool = False,
        on_error: ErrorHandler | None = None,
        batch_size: int | None = None,
    ) -> Iterator[Detections]:
        """Yield what a call gives for each image, in order and as soon as it is ready, while later ones are run.

        `sources` is one folder or pattern, or any iterable of images, even an endless one; another thread iterates
        it. An unreadable image raises `InputError` in its turn or, with `on_error`, is passed to
        `on_error(source, error)` and yields nothing. By default the runtime chooses the batches that give the most
        images a second. `batch_size=1` answers each image, on all the cores, before it asks for the next, and
        iterates in the caller's thread.
        """
        selection = Selection(conf, iou, agnostic, max_detections, best_class, best_in_cell, clip)
        request = Request(selection, class_mask(self.names, classes), keep_images)
        return self._stream(request, sources, batch_size, on_error)

    def for_threads(self) -> tuple[Detector, int]:
        """A twin that gives the most images a second to threads that call it at once, and how many of them should."""
        twin = copy.copy(self)
        twin._runtime = self._runtime.for_streams()
        return twin, twin._runtime.lanes

    def _detect(self, request: Request, frame: Frame) -> Detections:
        return self._detect_batch(request, self._runtime, [frame])[0]

    def _stream(
        self, request: Request, sources: Images | PathLike, batch_size: int | None, on_error: ErrorHandler | None
    ) -> Iterator[Detections]:
        return stream_through(self._runtime, partial(self._detect_batch, request), sources, batch_size, on_error)

    def _detect_batch(self, request: Request, runtime: Runtime, frames: Sequence[Frame]) -> list[Detections]:
        selection, wanted, keep_images = request
        # The kernels see every class, so whatever lets an unwanted one displace a wanted one is left until later.
        first = selection if wanted is None else replace(selection, max_detections=None)
        if late := wanted is not None and selection.agnostic:
            first = replace(first, iou=1, clip=False)
        batch, results = runtime([frame.pixels for frame in frames], first), []
        for index, (pixels, source, number, time) in enumerate(frames):
            boxes, scores, class_ids = batch.image(index)
            size, image = (pixels.shape[1], pixels.shape[0]), pixels if keep_images else None
            # Copies, so that a result which is kept does not keep the whole padded batch.
            arrays = boxes.copy(), scores.copy(), class_ids.copy()
            found = Detections(*arrays, self.names, *size, source, image, number, time)
            if wanted is not None:
                found = found[wanted[class_ids]]
                found = self._suppress(found, selection, size) if late else found[: selection.max_detections]
            results.append(found)
        return results

    def _suppress(self, found: Detections, selection: Selection, view: tuple[int, int]) -> Detections:
        """NMS, the cap and clipping. Darknet measures DIoU in fractions of what the network saw, which is `view`."""
        rivals = np.zeros_like(found.class_ids) if selection.agnostic else found.class_ids
        fractions, beta = found.boxes / np.array(view * 2, np.float32), self.architecture.diou_beta
        cap = selection.max_detections
        found = found[
            ops.batched_nms(fractions, found.scores, rivals, selection.iou, diou_beta=beta, max_detections=cap)
        ]
        return found.clipped() if selection.clip else found
