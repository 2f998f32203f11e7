"""Which runtime runs a model."""

import ctypes
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError, notice
from yolo_engine.runtimes.base import Runtime
from yolo_engine.runtimes.compiled.graph import Unsupported

if TYPE_CHECKING:
    import torch

RUNTIMES = ("ncnn", "torch")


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
    """By default torch on a GPU, and ncnn on a CPU for every network that it can run."""
    if name not in (None, *RUNTIMES):
        raise InputError(f"runtime is {' or '.join(RUNTIMES)}, not {name!r}")
    insists = name == "ncnn" or int8 is not None
    on_cpu = not half and (str(device) == "cpu" if device is not None else insists or not _has_gpu())
    if insists and (name == "torch" or not on_cpu):
        raise InputError("ncnn, and so int8, runs on the CPU only, and not in half precision")
    if name != "torch" and on_cpu:
        from yolo_engine.runtimes.compiled.runtime import NcnnRuntime

        try:
            return NcnnRuntime(architecture, weights, letterbox, int8)
        except Unsupported as error:
            if insists:
                raise InputError(f"ncnn cannot run {architecture.path}: {error}") from None
            notice(f"ncnn cannot run {architecture.path} ({error}), so torch does, more slowly")
    from yolo_engine.nn import Network
    from yolo_engine.runtimes.eager import choose_device, runtime_for, survive_fork

    survive_fork()
    place = choose_device(device)
    return runtime_for(Network(architecture, weights).fuse().to(place), letterbox, half)


def _has_gpu() -> bool:
    """Only where a driver is installed is torch, which takes seconds to import, asked."""
    if "torch" not in sys.modules and not Path("/dev/kfd").exists():  # AMD's
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return False
    import torch

    return torch.cuda.is_available()
