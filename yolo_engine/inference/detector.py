"""A model, ready to find objects."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_engine import zoo
from yolo_engine.darknet import Architecture, read_names
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.batches import ErrorHandler, Frame, read_batches
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.runtime import Runtime, Selection
from yolo_engine.media.images import ImageSource
from yolo_engine.media.sources import find_images

if TYPE_CHECKING:
    import torch

    from yolo_engine.nn import Network

Names = PathLike | Sequence[str]


class Detector:
    """Finds objects with a Darknet model. One detector may be called from several threads at once.

    cfg      a .cfg file, or the name of a bundled one
    weights  a .weights file; by default found or downloaded by `zoo.find_weights`
    names    a .names file or the names themselves; by default found by `zoo.find_names`, or else the class numbers
    fit      "stretch" or "letterbox"; by default as the cfg's `letter_box` says
    device   "cpu", "cuda" or "cuda:N"; by default a GPU if there is one
    half     on a GPU, run the network in float16: faster, but no longer Darknet's exact answers
    """

    _runtime: Runtime

    def __init__(
        self,
        cfg: PathLike,
        weights: PathLike | None = None,
        *,
        names: Names | None = None,
        fit: str | None = None,
        device: "str | torch.device | None" = None,
        half: bool = False,
    ) -> None:
        self._describe(Architecture.from_cfg(cfg), names, fit)
        weights = zoo.find_weights(self.architecture) if weights is None else weights
        # Last, so that mistakes above do not wait for torch.
        from yolo_engine.inference.torch_runtime import choose_device, runtime_for
        from yolo_engine.nn import Network

        place = choose_device(device)
        self._runtime = runtime_for(Network(self.architecture, weights).fuse().to(place), self.fit == "letterbox", half)

    @classmethod
    def from_network(
        cls, network: "Network", *, names: Names | None = None, fit: str | None = None, half: bool = False
    ) -> "Detector":
        """A detector with a copy of `network` as it is now, on the same device. The network is left untouched."""
        from yolo_engine.inference.torch_runtime import runtime_for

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
        self.names = _class_names(architecture, names)

    def __call__(self, image: ImageSource, conf: float = 0.25, iou: float = 0.45, **options: Any) -> Detections:
        """Find the objects in a file, a PIL image or a uint8 RGB array.

        Scores above `conf` are kept, and a box is dropped if it overlaps a better one of its class by more than `iou`.
        `options` are the other fields of `Selection`: agnostic, max_detections, best_class, best_in_cell and clip.
        """
        selection = Selection(conf, iou, **options)
        return self._detect([Frame.read(image, self.architecture.input.channels)], selection, keep_images=False)[0]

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
        """Yield what a call gives for each image, in order, reading ahead and running in batches.

        `sources` is any iterable of images, even an endless one, or one folder or pattern. An unreadable image raises
        `InputError` in its turn or, with `on_error`, is passed to `on_error(source, error)` and yields nothing.
        `keep_images` puts the pixels in each result's `image`.
        """
        selection = Selection(conf, iou, **options)
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is a whole number from 1 up, not {batch_size}")
        if isinstance(sources, np.ndarray) and sources.dtype.kind in "uif" and sources.ndim != 4:
            raise InputError(f"an array of images is [N, height, width, channels], not {list(sources.shape)}")
        images = find_images([sources]) if isinstance(sources, str | os.PathLike) else sources
        size = batch_size or self._runtime.batch_size
        batches = read_batches(images, self.architecture.input.channels, size, on_error)
        return (found for batch in batches for found in self._detect(batch, selection, keep_images))

    def _detect(self, frames: Sequence[Frame], selection: Selection, keep_images: bool) -> list[Detections]:
        batch = self._runtime([frame.pixels for frame in frames], selection)
        results = []
        for index, (pixels, path) in enumerate(frames):
            # Copies, so that a result which is kept does not keep the whole padded batch.
            boxes, scores, class_ids = (array.copy() for array in batch.image(index))
            height, width = pixels.shape[:2]
            image = pixels if keep_images else None
            results.append(Detections(boxes, scores, class_ids, self.names, width, height, path, image))
        return results

    def __repr__(self) -> str:
        shape = self.architecture.input
        return f"<Detector {self.architecture.path.name}: {shape.width} x {shape.height}, {len(self.names)} classes>"


def _class_names(architecture: Architecture, names: Names | None) -> tuple[str, ...]:
    names = zoo.find_names(architecture) if names is None else names
    if names is None:
        return tuple(map(str, range(architecture.classes)))
    origin, listed = (names, read_names(names)) if isinstance(names, str | os.PathLike) else ("names", names)
    if len(listed) != architecture.classes:
        raise InputError(
            f"{origin} lists {len(listed)} names, but {architecture.path} has {architecture.classes} classes; "
            "give the names that the model was trained with, one for each class"
        )
    return tuple(listed)
