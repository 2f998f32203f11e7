"""Where a frame's time goes."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, cycle, takewhile
from pathlib import Path

from yolo_engine.inference.detector import Detector
from yolo_engine.media.images import read_image
from yolo_engine.runtimes.base import Selection
from yolo_engine.runtimes.native.profile import LayerTime, peak_flops, profile
from yolo_engine.runtimes.native.runtime import NativeRuntime

WARM_UP = 2  # frames, which fill the caches


def time_stages(detector: Detector, paths: Sequence[Path], seconds: float) -> dict[str, float]:
    """The median seconds of each stage of one frame at a time, and of the `whole` call, over about `seconds`."""
    runtime, selection, times = detector._runtime, Selection(), defaultdict(list)

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        times[name].append(time.perf_counter() - start)

    for path in cycle(paths):
        with stage("read"):
            images = [read_image(path, detector.architecture.input.channels)]
        with stage("resize"):
            batch = runtime.prepare(images)
        with stage("network"):
            outputs = runtime.forward(batch)
        with stage("boxes"):
            runtime.read_out(outputs, images, selection)
        with stage("whole"):
            detector(path)
        if 2 * sum(times["whole"][WARM_UP:]) > seconds:
            break
    return {name: statistics.median(values[WARM_UP:]) for name, values in times.items()}


def time_layers(detector: Detector, paths: Sequence[Path], seconds: float) -> tuple[list[LayerTime], float]:
    """Each layer's median time, and the peak of the threads in use, in operations a second. Only `native` has them."""
    runtime = detector._runtime
    if not isinstance(runtime, NativeRuntime):
        return [], 0.0
    images = [read_image(path, detector.architecture.input.channels) for path in paths[:8]]
    return profile(runtime, _for_a_while(images, seconds)), peak_flops(runtime.threads)


def time_stream(detector: Detector, paths: Sequence[Path], seconds: float) -> float:
    """Frames a second, from files to boxes."""
    for _ in zip(range(4 * WARM_UP), detector.stream(cycle(paths)), strict=False):
        pass
    start = time.perf_counter()
    frames = detector.stream(_for_a_while(paths, seconds))
    return sum(1 for _ in frames) / (time.perf_counter() - start)


def _for_a_while[T](items: Sequence[T], seconds: float) -> Iterator[T]:
    """The items again and again for `seconds`, and the first however short that is."""
    end = time.perf_counter() + seconds
    return chain(items[:1], takewhile(lambda _: time.perf_counter() < end, cycle(items)))
