"""Which runtime runs a model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolo_engine.darknet import Architecture
from yolo_engine.devices import default_is_gpu
from yolo_engine.errors import InputError, notice
from yolo_engine.runtimes.base import Runtime, Unsupported

if TYPE_CHECKING:
    import torch


class _Order(NamedTuple):
    """What a runtime is opened with."""

    architecture: Architecture
    weights: Path
    letterbox: bool
    device: str | torch.device | None
    half: bool
    int8: Path | None


def _open_native(order: _Order) -> Runtime:
    from yolo_engine.runtimes.native.runtime import NativeRuntime

    return NativeRuntime(order.architecture, order.weights, order.letterbox, order.int8)


def _open_torch(order: _Order) -> Runtime:
    from yolo_engine.runtimes.on_torch import open_on_torch

    return open_on_torch(order.architecture, order.weights, order.letterbox, order.device, order.half)


RUNTIMES: dict[str, Callable[[_Order], Runtime]] = {"native": _open_native, "torch": _open_torch}


def open_runtime(
    architecture: Architecture,
    weights: Path,
    *,
    letterbox: bool,
    name: str | None,
    device: str | torch.device | None,
    half: bool,
    int8: Path | None,
) -> Runtime:
    """By default torch on a GPU, and on a CPU the native runtime for every network that it can run."""
    if name is not None and name not in RUNTIMES:
        raise InputError(f"runtime is {' or '.join(RUNTIMES)}, not {name!r}; leave it out to get the quickest")
    wants_native = name == "native" or int8 is not None
    on_cpu = not half and (str(device) == "cpu" if device is not None else wants_native or not default_is_gpu())
    if wants_native and (name == "torch" or not on_cpu):
        raise InputError("the native runtime, and so int8, runs on the CPU only, and not in half precision")
    order = _Order(architecture, weights, letterbox, "cpu" if on_cpu else device, half, int8)
    try:
        return RUNTIMES[name or ("native" if on_cpu else "torch")](order)
    except Unsupported as error:
        problem = f"the native runtime cannot run {architecture.path}: {error}"
    if name:
        raise InputError(problem)
    notice(f"{problem}; torch runs it instead, more slowly{' and in float32' if int8 else ''}")
    return _open_torch(order)
