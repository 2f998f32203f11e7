"""A compiled model between our kernels."""

import copy
from collections.abc import Sequence
from pathlib import Path

import ncnn
import numpy as np

from yolo_engine.darknet import Architecture
from yolo_engine.ops import backend
from yolo_engine.runtimes.base import Runtime
from yolo_engine.runtimes.compiled.building import load_model

SPARE_BYTES = 280 << 20
"""What a stream's lanes may take together, beyond twice the weights."""
FLOPS_A_THREAD = 250_000_000
"""With less to do than this, a thread spends its gain on fetching the others' results, as with yolo-fastest."""


def cores() -> int:
    """The threads to use: no more than are allowed, and one for each core."""
    return min(backend.threads(), ncnn.get_physical_cpu_count())


class NcnnRuntime(Runtime):
    """Gives one image all the cores. Its twin for streams runs several at once, which leaves no core waiting."""

    name = "ncnn"
    kernel_threads = staticmethod(backend.one_thread)  # more would go on spinning, on the cores that ncnn needs

    def __init__(self, architecture: Architecture, weights: Path, letterbox: bool, int8: Path | None = None) -> None:
        super().__init__(architecture, letterbox)
        self._most_threads = max(1, sum(layer.flops for layer in architecture.layers) // FLOPS_A_THREAD)
        self.model = load_model(architecture, weights, int8, self._threads())

    def _threads(self) -> int:
        return min(max(1, cores() // self.lanes), self._most_threads)

    def for_streams(self) -> NcnnRuntime:
        room = 2 * self.architecture.payload_bytes + SPARE_BYTES - self.model.prepared_bytes
        most = max(1, room // self.model.run_bytes)
        twin = copy.copy(self)
        twin.lanes = cores() // -(-cores() // most)
        return twin

    def forward(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        outputs = [self.model.run(image, self._threads()) for image in batch]
        return outputs[0] if len(outputs) == 1 else [np.concatenate(head) for head in zip(*outputs, strict=True)]
