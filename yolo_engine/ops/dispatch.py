"""Which back end takes an op. `cpu`, `cuda` and `library` have the same four functions."""

import sys
from types import ModuleType

from yolo_engine.ops import cpu, gpu
from yolo_engine.ops.arrays import is_tensor
from yolo_engine.ops.types import Array


def route(value: Array) -> ModuleType:
    """The back end for an op whose first input is `value`."""
    if not is_tensor(value):
        return cpu
    if sys.modules["torch"].compiler.is_compiling():
        from yolo_engine.ops import library

        return library
    return gpu.kernels_for(value) or cpu
