"""A native model between our resize and our decoding."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_engine.darknet import Architecture, check_weights
from yolo_engine.errors import notice
from yolo_engine.ops import backend
from yolo_engine.ops.types import BoxBatch
from yolo_engine.runtimes.base import Runtime, Selection
from yolo_engine.runtimes.native.cores import cores
from yolo_engine.runtimes.native.model import NativeModel

SPARE_BYTES = 110 << 20
"""What the weights and a stream's workspaces may take together, beyond twice the weights file."""
FLOPS_A_THREAD = 60_000_000
"""With less to do than this, a thread spends its gain on waiting for the others."""


class NativeRuntime(Runtime):
    """Gives one image all the cores. Its twin for streams gives each core an image, so that none waits for another."""

    name = "native"
    channels_last = True
    kernel_threads = staticmethod(backend.one_thread)  # OpenMP's would go on spinning, on the cores that we need

    def __init__(self, architecture: Architecture, weights: Path, letterbox: bool, int8: Path | None = None) -> None:
        super().__init__(architecture, letterbox)
        ranges = {}
        if int8:
            from yolo_engine.runtimes.native.ranges import read_ranges

            check_weights(architecture, weights)
            ranges = read_ranges(int8, architecture, weights)
        outputs = [layer.index for layer in architecture.head_layers or architecture.layers[-1:]]
        self.model = NativeModel(architecture, weights, outputs, ranges)
        if ranges and not self.model.processor.int8:
            notice("This processor has no VNNI instructions, so float32 is quicker than int8 and is used instead.")
        self._most_threads = max(1, sum(layer.flops for layer in architecture.layers) // FLOPS_A_THREAD)

    @property
    def threads(self) -> int:
        """For one image."""
        return min(cores() // self.lanes or 1, self._most_threads)

    def for_streams(self) -> NativeRuntime:
        room = 2 * self.architecture.payload_bytes + SPARE_BYTES - self.model.weights.nbytes
        most = max(1, room // (4 * self.model.program(1).workspace_floats))
        twin = copy.copy(self)
        twin.lanes = cores() // -(-cores() // most)
        return twin

    def __call__(self, images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        if len(images) != 1:
            return super().__call__(images, selection)
        with self.model.workspace(self.threads) as workspace:
            workspace.run(np.ascontiguousarray(images[0]), self.letterbox)
            return self.read_out(workspace.outputs, images, selection)

    def forward(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        with self.model.workspace(self.threads) as workspace:
            outputs = [np.empty_like(head, shape=(len(batch), *head.shape[1:])) for head in workspace.outputs]
            for index, image in enumerate(batch):
                workspace.input[:] = image
                workspace.run(None)
                for output, head in zip(outputs, workspace.outputs, strict=True):
                    output[index] = head[0]
        return outputs
