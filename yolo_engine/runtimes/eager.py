"""The network in eager torch, between our kernels."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from yolo_engine.darknet import Architecture
from yolo_engine.devices import on_out_of_memory
from yolo_engine.errors import notice
from yolo_engine.nn import Network
from yolo_engine.ops import backend
from yolo_engine.runtimes.base import Runtime
from yolo_engine.runtimes.tf32 import without_tf32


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
        self._most_images = sys.maxsize  # that fit the GPU at once, as far as is known

    def forward(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        return self._within_memory(self._forward, batch, lambda parts: [*map(np.concatenate, zip(*parts, strict=True))])

    def _within_memory[T](self, work: Callable[[Any], T], images: Any, join: Callable[[list[T]], T]) -> T:
        """`work(images)`. A batch that the GPU has no memory for is halved, and so are later ones."""
        if len(images) > (most := self._most_images):
            return join([self._within_memory(work, images[at : at + most], join) for at in range(0, len(images), most)])
        with on_out_of_memory("lower the input size, use half precision, or choose the device cpu"):
            try:
                return work(images)
            except torch.OutOfMemoryError:
                if len(images) == 1:
                    raise
        # Only out here has the traceback let go of the tensors of the failed attempt.
        self._most_images = len(images) // 2
        self.batch_size = min(self.batch_size, self._most_images)
        notice(f"{self.device} has no memory for {len(images)} images at once, so it takes {self._most_images}.")
        return self._within_memory(work, images, join)

    def _forward(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        survive_fork()
        # A caller's autocast, as in a training loop, must not lower the precision of the answers.
        exact = without_tf32() if self.device.type == "cuda" else nullcontext()
        with exact, torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            outputs = self.network(torch.from_numpy(batch).to(self.device, self.dtype))
        return [output.cpu().numpy() for output in outputs]
