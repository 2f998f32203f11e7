"""Between a dataset's boxes, fractions of a network's input, and the numbers that a cfg holds."""

from collections.abc import Sequence

import numpy as np

from yolo_engine.darknet import Architecture, HeadLayer
from yolo_engine.data import Dataset
from yolo_engine.errors import InputError
from yolo_engine.ops.types import Size


def input_boxes(dataset: Dataset, letterbox: Size | None = None) -> np.ndarray:
    """[N, 4] corners as fractions of the network's input, less difficult and crowd boxes.

    Images are stretched over the input, or else centred in one of the size `letterbox`, keeping their shape.
    """
    labels = dataset.unchecked_labels
    boxes = labels.boxes[~labels.ignored]
    if letterbox is None:
        return boxes
    filled = dataset.image_sizes / letterbox
    filled /= filled.max(1, keepdims=True)
    return (boxes - 0.5) * np.tile(filled[labels.image_ids[~labels.ignored]], 2) + 0.5


def box_sizes(dataset: Dataset, letterbox: Size | None = None) -> np.ndarray:
    """[N, 2] widths and heights of `input_boxes`, ready to cluster. Faulty labels are refused."""
    if dataset.labels.ignored.all():
        raise InputError(f"{dataset}: every box is marked difficult or crowd, so there is nothing to cluster")
    boxes = input_boxes(dataset, letterbox)
    return boxes[:, 2:] - boxes[:, :2]


def anchor_count(architecture: Architecture) -> int:
    """How many anchors the heads use between them: 0 for YOLOv1."""
    return sum(len(head.anchors) for head in architecture.heads)


def anchor_unit(layer: HeadLayer, architecture: Architecture) -> np.ndarray:
    """The width and height of the whole input in a head's anchor unit: cells for [region], or else pixels."""
    shape = layer.shape if layer.head.anchors_in_cells else architecture.input
    return np.array([shape.width, shape.height])


def current_anchors(architecture: Architecture) -> np.ndarray:
    """[K, 2] the anchors that the heads use, as fractions of the input."""
    layers = _anchored_layers(architecture)
    return np.concatenate([np.reshape(each.head.anchors, (-1, 2)) / anchor_unit(each, architecture) for each in layers])


def head_settings(anchors: np.ndarray, architecture: Architecture) -> list[dict[str, str]]:
    """For each head in order, the keys that put `anchors`, fractions of the input by ascending area, into the cfg.

    The finest grid gets the smallest. Given `anchor_count` anchors, every head keeps its number, and so the layer
    before it keeps its `filters`. Otherwise they are shared out evenly.
    """
    layers = _anchored_layers(architecture)
    if len(anchors) < len(layers):
        raise InputError(f"{architecture.path} has {len(layers)} heads, so it needs at least as many anchors")
    fine_first = sorted(layers, key=lambda layer: -layer.shape.width)
    if len(anchors) == anchor_count(architecture):
        masks = np.split(np.arange(len(anchors)), np.cumsum([layer.head.slots for layer in fine_first])[:-1])
    else:
        masks = np.array_split(np.arange(len(anchors)), len(layers))
    mask_of = {layer.index: mask.tolist() for layer, mask in zip(fine_first, masks, strict=True)}
    return [
        region_settings(anchors[mask_of[layer.index]] * anchor_unit(layer, architecture))
        if layer.head.anchors_in_cells
        else yolo_settings(anchors * anchor_unit(layer, architecture), mask_of[layer.index])
        for layer in layers
    ]


def _anchored_layers(architecture: Architecture) -> Sequence[HeadLayer]:
    if not anchor_count(architecture):
        raise InputError(f"{architecture.path} has no [region] or [yolo] section, so it uses no anchors")
    return architecture.head_layers


def region_settings(cells: np.ndarray) -> dict[str, str]:
    return {"anchors": ", ".join(f"{width:.4f},{height:.4f}" for width, height in cells), "num": str(len(cells))}


def yolo_settings(pixels: np.ndarray, mask: Sequence[int]) -> dict[str, str]:
    """Whole pixels, since pjreddie's and AlexeyAB's cfgs have them, unless a side is too small to bear rounding."""
    sides = [f"{side:.0f}" if side >= 10 else f"{side:.2g}" for side in pixels.ravel()]
    anchors = ", ".join(f"{width},{height}" for width, height in zip(sides[::2], sides[1::2], strict=True))
    return {"mask": ",".join(map(str, mask)), "anchors": anchors, "num": str(len(pixels))}
