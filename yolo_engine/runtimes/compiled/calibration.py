"""Measuring, on the user's pictures, the range of values that each convolution must tell apart."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from yolo_engine import ops
from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.runtimes.compiled import cache
from yolo_engine.runtimes.compiled.building import traced_graph
from yolo_engine.runtimes.compiled.graph import Unsupported
from yolo_engine.runtimes.compiled.int8 import LEVELS, candidates, write_ranges
from yolo_engine.runtimes.compiled.model import Model, write_model
from yolo_engine.runtimes.compiled.runtime import cores

# A magnitude's bin is its float32's exponent and first five bits, so no first pass has to find the largest.
_SHIFT = 18
_BINS = 255 << (23 - _SHIFT)  # the finite ones
_VALUES = ((np.arange(_BINS, dtype=np.uint32) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32).astype(float)


def calibrate(
    architecture: Architecture, weights: Path, images: Iterable[np.ndarray], letterbox: bool, out: Path
) -> int:
    """Write the ranges for `Detector(int8=out)`, from uint8 images. Returns how many layers will run in integers."""
    digest = cache.digest([weights])
    try:
        layers = candidates(traced_graph(architecture, weights)[0])
    except Unsupported as error:
        raise InputError(f"int8 needs ncnn, which cannot run {architecture.path}: {error}") from None
    if not layers:
        raise InputError(f"{architecture.path} has no convolution that would be faster in int8")
    with tempfile.TemporaryDirectory() as folder:
        write_model([node.inputs[0] for node in layers], Path(folder, "probe"))
        probe = Model(Path(folder, "probe"))
    counts, size = np.zeros((len(layers), _BINS), np.int64), architecture.input_size
    for image in images:
        inputs = probe.run(ops.preprocess([image], size, letterbox=letterbox)[0], cores())
        for row, values in zip(counts, inputs, strict=True):
            row += np.bincount(np.abs(values).ravel().view(np.uint32) >> _SHIFT, minlength=_BINS)[:_BINS]
    if not counts.any():
        raise InputError("found no picture to calibrate on")
    ranges = {node.layer: best_range(row) for node, row in zip(layers, counts, strict=True) if row[1:].any()}
    write_ranges(out, ranges, digest)
    return len(ranges)


def best_range(counts: np.ndarray) -> float:
    """The bound with the least error, from rounding the values below it and from cutting off those above."""
    values, weights = _VALUES[counts > 0], counts[counts > 0]
    bounds = values[-256:, None]
    errors = np.where(values > bounds, (values - bounds) ** 2, (bounds / LEVELS) ** 2 / 12)
    return float(bounds[(errors @ weights).argmin(), 0])
