"""Measuring, on the user's pictures, the range of values that each convolution must tell apart."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from yolo_engine.darknet import Architecture
from yolo_engine.darknet.layers.learned import Convolution
from yolo_engine.errors import InputError
from yolo_engine.runtimes.native.algorithms import LEVELS
from yolo_engine.runtimes.native.cores import cores
from yolo_engine.runtimes.native.model import NativeModel
from yolo_engine.runtimes.native.ranges import weights_digest, write_ranges

# A magnitude's bin is its float32's exponent and first five bits, so no first pass has to find the largest.
_SHIFT = 18
_BINS = 255 << (23 - _SHIFT)  # the finite ones
_VALUES = ((np.arange(_BINS, dtype=np.uint32) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32).astype(float)


def calibrate(
    architecture: Architecture, weights: Path, images: Iterable[np.ndarray], letterbox: bool, out: Path
) -> int:
    """Write the ranges for `Detector(int8=out)`, from uint8 images. Returns how many layers may run in integers."""
    digest, layers = weights_digest(weights), _candidates(architecture)
    if not layers:
        raise InputError(f"{architecture.path} has no convolution that would be faster in int8")
    counts = np.zeros((len(layers), _BINS), np.int64)
    with NativeModel(architecture, weights, [layer.sources[0] for layer in layers]).workspace(cores()) as workspace:
        for image in images:
            workspace.run(np.ascontiguousarray(image), letterbox)
            for row, values in zip(counts, workspace.outputs, strict=True):
                row += np.bincount(np.abs(values).ravel("K").view(np.uint32) >> _SHIFT, minlength=_BINS)[:_BINS]
    if not counts.any():
        raise InputError("found no picture to calibrate on")
    ranges = {layer.index: best_range(row) for layer, row in zip(layers, counts, strict=True) if row[1:].any()}
    write_ranges(out, ranges, digest)
    return len(ranges)


def _candidates(architecture: Architecture) -> list[Convolution]:
    """The convolutions that gain. Those on few channels do not, and the last before a head would lose too much."""
    last = {head.sources[0] for head in architecture.head_layers}
    dense = (layer for layer in architecture.layers if isinstance(layer, Convolution) and layer.groups == 1)
    return [layer for layer in dense if layer.input.channels >= 16 and layer.index not in last]


def best_range(counts: np.ndarray) -> float:
    """The bound with the least error, from rounding the values below it and from cutting off those above."""
    values, weights = _VALUES[counts > 0], counts[counts > 0]
    bounds = values[-256:, None]
    errors = np.where(values > bounds, (values - bounds) ** 2, (bounds / LEVELS) ** 2 / 12)
    return float(bounds[(errors @ weights).argmin(), 0])
