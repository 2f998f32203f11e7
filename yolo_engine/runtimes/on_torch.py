"""Which of the two runtimes on torch runs a network."""

from pathlib import Path

import torch

from yolo_engine.darknet import Architecture
from yolo_engine.devices import choose_device, on_out_of_memory
from yolo_engine.errors import InputError
from yolo_engine.nn import Network
from yolo_engine.ops import gpu
from yolo_engine.runtimes.cuda_graph import GraphRuntime
from yolo_engine.runtimes.eager import TorchRuntime, survive_fork


def open_on_torch(
    architecture: Architecture, weights: Path, letterbox: bool, device: str | torch.device | None, half: bool
) -> TorchRuntime:
    """Load a network onto the named device, or the default one."""
    survive_fork()
    place = choose_device(device)
    with on_out_of_memory("the weights do not fit, so choose a smaller model or the device cpu"):
        return runtime_for(Network(architecture, weights).fuse().to(place), letterbox, half)


def runtime_for(fused: Network, letterbox: bool, half: bool) -> TorchRuntime:
    """The best runtime for the device where a fused network lies."""
    weight = next(fused.parameters(), torch.empty(0))
    if gpu.kernels_for(weight):
        return GraphRuntime(fused, letterbox, half)
    if half and weight.is_cpu:
        raise InputError("half precision needs a GPU; on a CPU it would be slower as well as less exact")
    return TorchRuntime(fused, letterbox, half)
