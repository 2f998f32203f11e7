"""A network that is planned and loaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolo_engine.darknet import Architecture, check_weights
from yolo_engine.errors import InputError
from yolo_engine.ops import backend
from yolo_engine.runtimes.base import Unsupported
from yolo_engine.runtimes.native.algorithms import choose_algorithms
from yolo_engine.runtimes.native.fusion import fuse
from yolo_engine.runtimes.native.lowering import lower
from yolo_engine.runtimes.native.packing import aligned_zeros, load_weights
from yolo_engine.runtimes.native.schedule import schedule
from yolo_engine.runtimes.native.steps import Plan, Processor, Tensor, pack_view


class Program:
    """A plan, scheduled for a number of threads."""

    def __init__(self, plan: Plan, threads: int, processor: Processor) -> None:
        stages, self.places, arena = schedule(plan, threads, processor.lanes)
        steps = [step.packed(self.places) for step in plan.steps]
        self.compiled = backend.cpu.Program(steps, stages, pack_view(plan.input, self.places), arena)
        self.plan, self.threads, self.stages = plan, threads, stages
        self.workspace_floats: int = self.compiled.workspace_floats(threads)
        self.idle: list[Workspace] = []


class Workspace:
    """The memory of one run. Its `outputs`, each [1, C, H, W], hold until the `with` block around it ends."""

    def __init__(self, program: Program, weights: np.ndarray) -> None:
        self._compiled, self._threads, self._weights = program.compiled, program.threads, weights
        self._memory = memory = aligned_zeros(program.workspace_floats)

        def view(tensor: Tensor) -> np.ndarray:
            start, row, pixel = tensor.layout()
            offset = program.places[tensor.buffer.root].offset + start
            return np.ndarray((1, *tensor[1:4]), np.float32, memory, 4 * offset, (0, 4, 4 * row, 4 * pixel))

        self.input, self.outputs = view(program.plan.input), [view(tensor) for tensor in program.plan.outputs]

    def run(self, image: np.ndarray | None, letterbox: bool = False, seconds: np.ndarray | None = None) -> None:
        """Resize a contiguous uint8 [h, w, C] image into `input`, unless it is None, and run the network.

        `seconds` gains the time of the resize and then of each step.
        """
        self._compiled.run(self._weights, self._memory, self._threads, image, letterbox, seconds)


class _Loan:
    """A workspace that no other thread is using."""

    __slots__ = ("_idle", "_workspace")

    def __init__(self, program: Program, weights: np.ndarray) -> None:
        self._idle = program.idle
        try:
            self._workspace = program.idle.pop()
        except IndexError:
            self._workspace = Workspace(program, weights)

    def __enter__(self) -> Workspace:
        return self._workspace

    def __exit__(self, *_: object) -> None:
        self._idle.append(self._workspace)


class NativeModel:
    """Computes the layers numbered in `outputs`. Raises `Unsupported`, before reading any weights, if it cannot.

    `ranges` has the input range of each layer that may run in int8.
    """

    def __init__(
        self, architecture: Architecture, weights: Path, outputs: Sequence[int], ranges: Mapping[int, float] = {}
    ) -> None:
        layout = check_weights(architecture, weights)
        if backend.cpu_kernels() == "reference":
            raise Unsupported("the C++ kernels are not built; `yolo-engine doctor` says why")
        self.processor = Processor(*backend.cpu.processor())
        self.plan = plan = lower(architecture, self.processor, outputs)
        fuse(plan)
        choose_algorithms(plan, self.processor, ranges)
        self.weights = load_weights(plan.steps, architecture, weights, layout)
        plan.steps = [step.without_arrays() for step in plan.steps]
        self._programs: dict[int, Program] = {}

    def program(self, threads: int) -> Program:
        if threads not in self._programs:
            self._check_processor()
            self._programs[threads] = Program(self.plan, threads, self.processor)
        return self._programs[threads]

    def _check_processor(self) -> None:
        """A pickled model may arrive on another machine, whose kernels would misread its weights."""
        here = None if backend.why_missing("cpu") else Processor(*backend.cpu.processor())
        needs_int8 = any(step.int8 for step in self.plan.steps)
        if not here or here._replace(int8=needs_int8 and here.int8) != self.processor._replace(int8=needs_int8):
            raise InputError(
                f"this detector's weights are laid out for other kernels than the {backend.cpu_kernels()} ones in use "
                "here; make the Detector in the process that runs it"
            )

    def workspace(self, threads: int) -> _Loan:
        """For a `with` block. Each of several threads that ask at once gets its own."""
        return _Loan(self.program(threads), self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, weights=aligned_zeros(len(state["weights"])))
        self.weights[:] = state["weights"]
