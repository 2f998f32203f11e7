"""Convolutions in 8-bit integers, and the file of input ranges that they need."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.files import atomic_path, read_text
from yolo_engine.runtimes.compiled.graph import NO_WINOGRAD, Node, in_order

FORMAT = 1
LEVELS = 127
Ranges = dict[int, float]
"""For each layer that runs in integers, the input value that becomes `LEVELS`."""


def candidates(outputs: Sequence[Node]) -> list[Node]:
    """The convolutions that gain. Those on few channels do not, and the last before a head would lose too much."""
    return [
        node
        for node in in_order(outputs)
        if node.kind == "Convolution" and node.inputs[0].shape[0] >= 16 and node not in outputs
    ]


def quantize(outputs: Sequence[Node], ranges: Ranges) -> None:
    """Give the scales to ncnn, which rounds each kernel as it loads it."""
    for node in candidates(outputs):
        if node.layer in ranges and node.kernel is not None:
            largest = np.abs(node.kernel).max((1, 2, 3))
            node.arrays = [*node.arrays, LEVELS / np.maximum(largest, 1e-20), np.array([LEVELS / ranges[node.layer]])]
            node.settings |= {8: 1} | NO_WINOGRAD


def write_ranges(path: Path, ranges: Ranges, weights_digest: str) -> None:
    with atomic_path(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "weights": weights_digest, "ranges": ranges}, indent=1) + "\n")


def read_ranges(path: Path, architecture: Architecture, weights_digest: str) -> Ranges:
    """Refuses ranges that were measured on other weights."""
    again = f"make it with `yolo-engine calibrate {architecture.path} PICTURES`"
    try:
        stored = json.loads(read_text(path))
        version, digest = stored["format"], stored["weights"]
        ranges = {int(layer): float(bound) for layer, bound in stored["ranges"].items()}
    except InputError:
        raise
    except ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError:
        raise InputError(f"{path}: not a file of int8 ranges; {again}") from None
    if version != FORMAT:
        raise InputError(f"{path}: its format is {version!r}, where this release reads {FORMAT}; upgrade, or {again}")
    if digest != weights_digest:
        raise InputError(f"{path} was measured on other weights; {again}")
    if not all(0 < bound < math.inf for bound in ranges.values()):
        raise InputError(f"{path}: a range is not a number above 0; {again}")
    return ranges
