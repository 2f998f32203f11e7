"""Each layer's time, and how near it comes to what the processor can do."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from yolo_engine.ops import backend
from yolo_engine.runtimes.native.runtime import NativeRuntime
from yolo_engine.runtimes.native.steps import Kind, Step, divide_up


class LayerTime(NamedTuple):
    layer: int
    method: str  # how it is computed
    seconds: float  # the median, with that of any layers which are fused into it
    operations: int  # the multiplications and additions with weights that the method needs


def profile(runtime: NativeRuntime, images: Iterable[np.ndarray]) -> list[LayerTime]:
    steps, runs = runtime.model.plan.steps, []
    with runtime.model.workspace(runtime.threads) as workspace:
        for image in images:
            runs.append(np.zeros(1 + len(steps)))
            workspace.run(np.ascontiguousarray(image), runtime.letterbox, runs[-1])
    times = np.median(runs, 0)[1:].tolist()  # the first is the resize
    parts = defaultdict[int, list[int]](list)
    for index, step in enumerate(steps):
        parts[step.layer].append(index)
    return [
        LayerTime(layer, _method(steps[own[-1]]), sum(times[i] for i in own), sum(_operations(steps[i]) for i in own))
        for layer, own in parts.items()
    ]


def peak_flops(threads: int) -> float:
    """The float32 operations a second of a loop that does nothing but multiply and add, at its best."""

    def best_rate(_: int) -> float:
        rates = []
        for _ in range(8):
            start = time.perf_counter()
            rates.append(backend.cpu.spin(1_000_000) / (time.perf_counter() - start))
        return max(rates)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(best_rate, range(threads)))


def _method(step: Step) -> str:
    name = f"winograd F({step.tile})" if step.tile else step.kind.name
    residual = step.other is not None and step.kind in (Kind.gemm, Kind.winograd)
    return name + " int8" * step.int8 + " + shortcut" * residual + " + maxpool" * step.pooled


def _operations(step: Step) -> int:
    filters, height, width = step.target.channels, step.target.height << step.pooled, step.target.width << step.pooled
    channels = step.source.channels * (4 if step.int8 else 1)
    match step.kind:
        case Kind.winograd:
            tiles = math.prod(divide_up(side, step.tile) for side in (height, width))
            return 2 * tiles * step.points**2 * channels * filters
        case Kind.gemm | Kind.stem | Kind.dense:
            return 2 * height * width * step.size**2 * channels * filters
        case Kind.depthwise:
            return 2 * height * width * step.size**2 * filters
    return 0
