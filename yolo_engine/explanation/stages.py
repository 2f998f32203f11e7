"""One image's way from each head's raw input to the detections."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yolo_engine import ops
from yolo_engine.darknet import HeadLayer
from yolo_engine.defaults import CONF, IOU
from yolo_engine.inference import Detections, Detector
from yolo_engine.inference.streaming import Frame
from yolo_engine.media.images import ImageSource
from yolo_engine.ops.reference.heads import Grid, read_grid
from yolo_engine.ops.reference.images import fitted
from yolo_engine.runtimes.base import Selection


@dataclass(frozen=True, eq=False)
class HeadStages:
    """What one head made of the image."""

    layer: HeadLayer
    raw: np.ndarray  # [1, C, H, W], as the network gave it
    grid: Grid  # every box, decoded
    candidates: Detections  # each box and class above the threshold, unclipped
    kept: np.ndarray  # [candidates] bool: which of them survive NMS among all heads

    @property
    def boxes(self) -> int:
        return self.grid.objectness.size

    @cached_property
    def box_classes(self) -> np.ndarray:
        """[A, H, W]: each box's likeliest class or, under a tree, the one that its rule chooses."""
        likeliest = self.grid.classes.argmax(-1)
        if not self.layer.head.tree:
            return likeliest
        return np.where(self.grid.scores.any(-1), self.grid.scores.argmax(-1), likeliest)

    @property
    def best_class(self) -> np.ndarray:
        """[H, W]: the class of each cell's most confident box."""
        return np.take_along_axis(self.box_classes, self.grid.raw_objectness.argmax(0)[None], 0)[0]

    @property
    def corners(self) -> np.ndarray:
        """[A, H, W, 4], in fractions of the network's input."""
        with np.errstate(invalid="ignore"):
            return np.concatenate([self.grid.centres + sign * self.grid.sizes / 2 for sign in (-1, 1)], -1)


@dataclass(frozen=True, eq=False)
class Explanation:
    detector: Detector
    conf: float
    iou: float
    heads: list[HeadStages]
    detections: Detections  # as the detector gives them, with the image

    @property
    def zoom(self) -> np.ndarray:
        """The width and height of the network's input over those of the image in it: 1 unless it is letterboxed."""
        size, found = self.detector.architecture.input_size, self.detections
        return np.divide(size, fitted((found.width, found.height), size, self.detector.fit == "letterbox"))

    def to_input(self, corners: np.ndarray) -> np.ndarray:
        """[..., 4] fractions of the image as fractions of the network's input."""
        return (corners - 0.5) / np.tile(self.zoom, 2) + 0.5

    def to_pixels(self, corners: np.ndarray) -> np.ndarray:
        """[..., 4] fractions of the network's input as pixels of the image."""
        return ((corners - 0.5) * np.tile(self.zoom, 2) + 0.5) * ([self.detections.width, self.detections.height] * 2)

    def to_json(self) -> dict[str, Any]:
        heads = [
            {
                "grid": head.layer.grid,
                "boxes": head.boxes,
                "best_class": head.best_class.tolist(),
                "above_threshold": len(head.candidates),
                "kept": int(head.kept.sum()),
            }
            for head in self.heads
        ]
        above = sum(len(head.candidates) for head in self.heads)
        return {"heads": heads, "above_threshold": above, "detections": self.detections.records()}


def explain(detector: Detector, image: ImageSource, conf: float = CONF, iou: float = IOU) -> Explanation:
    """Run the network once. The candidates and detections come from the kernels that `detector` uses."""
    runtime, selection = detector._runtime, Selection(conf, iou, clip=False)
    pixels, source, *_ = Frame.read(image, detector.architecture.input.channels, copy=True)
    outputs, size = runtime.forward(runtime.prepare([pixels])), (pixels.shape[1], pixels.shape[0])
    found = Detections(*runtime.read_out(outputs, [pixels], selection).image(0), detector.names, *size, source, pixels)
    survivors, heads = set(_rows(found)), []
    for raw, layer in zip(outputs, detector.architecture.head_layers, strict=True):
        passed = ops.decode([raw], [layer.head], runtime.size, [size], letterbox=runtime.letterbox, conf=conf)
        candidates = Detections(*passed.image(0), detector.names, *size)
        kept = np.zeros(len(candidates), bool)
        for index, row in enumerate(_rows(candidates)):
            kept[index] = row in survivors
            if iou < 1:  # of two equal rows, NMS keeps one
                survivors.discard(row)
        heads.append(HeadStages(layer, raw, read_grid(raw[0], layer.head, runtime.size), candidates, kept))
    return Explanation(detector, conf, iou, heads, found.clipped())


def _rows(found: Detections) -> list[tuple[float, ...]]:
    return list(map(tuple, np.column_stack([found.boxes, found.scores, found.class_ids]).tolist()))
