"""A model, ready to find objects."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_engine import zoo
from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.batches import ErrorHandler, Frame, map_frames, read_batches
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.names import Classes, Names, class_mask, class_names
from yolo_engine.media.images import ImageSource
from yolo_engine.media.sources import find_images
from yolo_engine.runtimes.base import Runtime, Selection, both_sides
from yolo_engine.runtimes.table import open_runtime

if TYPE_CHECKING:
    import torch

    from yolo_engine.nn import Network


class Detector:
    """Finds objects with a Darknet model. One detector may be called from several threads at once.

    cfg      a .cfg file, or the name of a bundled one
    weights  a .weights file; by default found or downloaded by `zoo.find_weights`
    names    a .names file or the names themselves; by default found by `zoo.find_names`, or else the class numbers
    fit      "stretch" or "letterbox"; by default as the cfg's `letter_box` says
    device   "cpu", "cuda" or "cuda:N"; by default a GPU if there is one
    half     on a GPU, run the network in float16: faster, but no longer Darknet's exact answers
    size     the network's input, as (width, height) or one number for both; by default the cfg's
    runtime  "ncnn" or "torch"; by default ncnn on a CPU and torch on a GPU
    int8     a file that `calibrate` wrote: run on the CPU in 8-bit integers, faster and a little less accurate
    """

    _runtime: Runtime
    weights: Path | None = None  # the file that was loaded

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
        self._describe(Architecture.from_cfg(cfg, both_sides(size)), names, fit)
        weights = zoo.find_weights(self.architecture) if weights is None else weights
        self.weights = Path(weights)
        self._runtime = open_runtime(
            self.architecture,
            self.weights,
            letterbox=self.fit == "letterbox",
            name=runtime,
            device=device,
            half=half,
            int8=None if int8 is None else Path(int8),
        )

    @classmethod
    def from_network(
        cls, network: Network, *, names: Names | None = None, fit: str | None = None, half: bool = False
    ) -> Detector:
        """A detector with a copy of `network` as it is now, on the same device. The network is left untouched."""
        from yolo_engine.runtimes.eager import runtime_for

        detector = cls.__new__(cls)
        detector._describe(network.architecture, names, fit)
        detector._runtime = runtime_for(network.fused(), detector.fit == "letterbox", half)
        return detector

    def _describe(self, architecture: Architecture, names: Names | None, fit: str | None) -> None:
        if not architecture.heads:
            raise InputError(
                f"{architecture.path} has no [yolo], [region] or [detection] section, so it cannot find objects; "
                "run a classifier or a backbone with yolo_engine.Network"
            )
        if fit not in (None, "stretch", "letterbox"):
            raise InputError(f"fit is 'stretch' or 'letterbox', not {fit!r}")
        self.architecture = architecture
        self.fit = fit or ("letterbox" if architecture.letterbox else "stretch")
        self.names = class_names(architecture, names)

    @property
    def runtime(self) -> str:
        """What runs the network: "ncnn" or "torch"."""
        return self._runtime.name

    def __call__(self, image: ImageSource, conf: float = 0.25, iou: float = 0.45, **options: Any) -> Detections:
        """Find the objects in a file, a PIL image or a uint8 RGB array.

        Scores above `conf` are kept, and a box is dropped if it overlaps a better one of its class by more than `iou`.
        `options` are `classes`, the names or ids to keep, and the other fields of `Selection`: agnostic,
        max_detections, best_class, best_in_cell and clip.
        """
        detect = self._job(self._runtime, False, conf, iou, **options)
        return detect([Frame.read(image, self.architecture.input.channels)])[0]

    def stream(
        self,
        sources: Iterable[ImageSource] | PathLike,
        conf: float = 0.25,
        iou: float = 0.45,
        *,
        on_error: ErrorHandler | None = None,
        keep_images: bool = False,
        batch_size: int | None = None,
        **options: Any,
    ) -> Iterator[Detections]:
        """Yield what a call gives for each image, in order, while later ones are read and run.

        `sources` is any iterable of images, even an endless one, or one folder or pattern. An unreadable image raises
        `InputError` in its turn or, with `on_error`, is passed to `on_error(source, error)` and yields nothing.
        `keep_images` puts the pixels in each result's `image`. `batch_size=1` answers each image, on all the
        cores, before it asks for the next; by default the runtime chooses what gives the most images a second.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is a whole number from 1 up, not {batch_size}")
        if isinstance(sources, np.ndarray) and sources.dtype.kind in "uif" and sources.ndim != 4:
            raise InputError(f"an array of images is [N, height, width, channels], not {list(sources.shape)}")
        images = find_images([sources]) if isinstance(sources, str | os.PathLike) else sources
        runtime, channels = self._runtime.for_streams(), self.architecture.input.channels
        if batch_size or (isinstance(images, Sized) and len(images) < runtime.lanes):
            runtime = self._runtime
        detect = self._job(runtime, keep_images, conf, iou, **options)
        if runtime.lanes > 1:
            return map_frames(lambda frame: detect([frame])[0], images, channels, runtime.lanes, on_error)
        batches = read_batches(images, channels, batch_size or runtime.batch_size, on_error, ahead=batch_size != 1)
        return (found for batch in batches for found in detect(batch))

    def _job(
        self, runtime: Runtime, keep_images: bool, conf: float, iou: float, classes: Classes = None, **options: Any
    ) -> Callable[[Sequence[Frame]], list[Detections]]:
        """Check the options, and return the function that applies them to a batch."""
        selection = Selection(conf, iou, **options)
        wanted, cap = None if classes is None else class_mask(self.names, classes), selection.max_detections
        if wanted is not None:  # the cap counts only the classes that are kept
            selection = replace(selection, max_detections=None)

        def detect(frames: Sequence[Frame]) -> list[Detections]:
            batch, results = runtime([frame.pixels for frame in frames], selection), []
            for index, (pixels, path) in enumerate(frames):
                # Copies, so that a result which is kept does not keep the whole padded batch.
                boxes, scores, class_ids = (array.copy() for array in batch.image(index))
                size, image = (pixels.shape[1], pixels.shape[0]), pixels if keep_images else None
                found = Detections(boxes, scores, class_ids, self.names, *size, source=path, image=image)
                results.append(found if wanted is None else found[wanted[class_ids]][:cap])
            return results

        return detect

    def __repr__(self) -> str:
        shape = self.architecture.input
        return f"<Detector {self.architecture.path.name}: {shape.width} x {shape.height}, {len(self.names)} classes>"
