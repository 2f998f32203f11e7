"""What a detector and a classifier share: finding a model's files, and loading it into a runtime."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from yolo_engine import zoo
from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.names import Names, class_names
from yolo_engine.runtimes.base import Runtime
from yolo_engine.runtimes.table import open_runtime

if TYPE_CHECKING:
    import torch

    from yolo_engine.nn import Network


class Model:
    """A network with its weights and class names, ready to run. It may be called from several threads at once."""

    FITS: ClassVar[tuple[str, ...]]  # the ways in which it can resize an image

    _runtime: Runtime
    weights: Path | None = None  # the file that was loaded
    files: list[Path]  # all that were read, whether given or found, which no output may replace

    def _open(
        self,
        architecture: Architecture,
        weights: PathLike | None,
        names: Names | None,
        fit: str | None,
        device: str | torch.device | None,
        half: bool,
        runtime: str | None,
        int8: PathLike | None,
    ) -> None:
        self._describe(architecture, zoo.find_names(architecture, weights) if names is None else names, fit)
        self.weights = Path(zoo.find_weights(architecture) if weights is None else weights)
        self.files += [self.weights, *([Path(int8)] if int8 else [])]
        self._runtime = open_runtime(
            architecture,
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
    ) -> Self:
        """A model with a copy of `network` as it is now, on the same device. The network is left untouched."""
        from yolo_engine.runtimes.on_torch import runtime_for

        model = cls.__new__(cls)
        model._describe(network.architecture, zoo.find_names(network.architecture) if names is None else names, fit)
        model._runtime = runtime_for(network.fused(), model.fit == "letterbox", half)
        return model

    def _describe(self, architecture: Architecture, names: Names | None, fit: str | None) -> None:
        own_fit = self._accept(architecture)
        if fit is not None and fit not in self.FITS:
            raise InputError(f"fit is {' or '.join(map(repr, self.FITS))}, not {fit!r}")
        self.architecture, self.fit = architecture, fit or own_fit
        self.names = class_names(architecture, names)
        self.files = [architecture.path, *([Path(names)] if isinstance(names, str | os.PathLike) else [])]
        self.files += [tree.path] if (tree := architecture.tree) and tree.path else []

    def _accept(self, architecture: Architecture) -> str:
        """Refuse a network of another kind, and return the fit that Darknet would use for this one."""
        raise NotImplementedError

    @property
    def runtime(self) -> str:
        """What runs the network: "native" or "torch"."""
        return self._runtime.name

    def __repr__(self) -> str:
        (width, height), cfg = self.architecture.input_size, self.architecture.path.name
        return f"<{type(self).__name__} {cfg}: {width} x {height}, {len(self.names)} classes>"


def wrong_kind(architecture: Architecture, job: str) -> InputError:
    """The error for a network that cannot do `job`, which names what does run it."""
    if architecture.heads:
        kind, way = "a detector", "`yolo-engine detect`, Darknet's `detector test` or yolo_engine.Detector"
    elif architecture.class_scores:
        kind, way = "a classifier", "`yolo-engine classify`, Darknet's `classifier predict` or yolo_engine.Classifier"
    else:
        kind, way = "a backbone, with no [yolo], [region] or [detection] section and no scores", "yolo_engine.Network"
    return InputError(f"{architecture.path} is {kind}, so it cannot {job}; run it with {way}")
