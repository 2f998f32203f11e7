"""The network in eager torch, between our kernels."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch

from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.nn import Network
from yolo_engine.ops import backend
from yolo_engine.runtimes.base import Runtime
from yolo_engine.runtimes.tf32 import without_tf32


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, once it is known to exist. By default a CUDA GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        present.append("mps:0")
    if str(name) not in present and f"{name}:0" not in present:
        raise InputError(f"there is no device '{name}' here; choose from {', '.join(present)}")
    return torch.device(name)


def survive_fork() -> None:
    """Call before torch computes on the CPU: in a forked process, it hangs on more than one thread."""
    if backend.forked():
        torch.set_num_threads(1)


def _batch_size(architecture: Architecture, device: torch.device) -> int:
    """As many images as keep the largest layer output within a budget.

    On a CPU, batches of 8 halve yolo-fastest's time, whose layers are small, but yolov3-tiny is fastest in pairs.
    """
    budget, most = (24 << 20, 8) if device.type == "cpu" else (512 << 20, 16)
    largest = 4 * max(layer.shape.size for layer in architecture.layers)
    return max(1, min(most, budget // largest))


def runtime_for(fused: Network, letterbox: bool, half: bool) -> TorchRuntime:
    """The best runtime for the device where a fused network lies."""
    weight = next(fused.parameters(), torch.empty(0))
    if backend.gpu_for(weight):
        from yolo_engine.runtimes.cuda_graph import GraphRuntime

        return GraphRuntime(fused, letterbox, half)
    if half and weight.is_cpu:
        raise InputError("half precision needs a GPU; on a CPU it would be slower as well as less exact")
    return TorchRuntime(fused, letterbox, half)


class TorchRuntime(Runtime):
    """Takes a fused network for its own, and runs it channels-last on the device where it lies."""

    name = "torch"
    channels_last = True

    def __init__(self, fused: Network, letterbox: bool, half: bool = False) -> None:
        super().__init__(fused.architecture, letterbox)
        self.dtype = torch.float16 if half else torch.float32
        self.network = fused.to(dtype=self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device = next(fused.parameters(), torch.empty(0)).device
        self.batch_size = _batch_size(self.architecture, self.device)

    def forward(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        survive_fork()
        # A caller's autocast, as in a training loop, must not lower the precision of the answers.
        exact = without_tf32() if self.device.type == "cuda" else nullcontext()
        with exact, torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            outputs = self.network(torch.from_numpy(batch).to(self.device, self.dtype))
        return [output.cpu().numpy() for output in outputs]
