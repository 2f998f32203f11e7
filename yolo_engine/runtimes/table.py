"""Which runtime runs a model."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolo_engine.darknet import Architecture
from yolo_engine.devices import default_is_gpu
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
    on_cpu = not half and (str(device) == "cpu" if device is not None else insists or not default_is_gpu())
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
    from yolo_engine.runtimes.on_torch import open_on_torch

    return open_on_torch(architecture, weights, letterbox, device, half)
