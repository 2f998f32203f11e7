"""Reading images ahead of the network, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.media.images import ImageSource, read_image

BATCH_BYTES = 64 << 20
"""A batch closes early once its pixels pass this, and about as much again is read ahead."""

ErrorHandler = Callable[[ImageSource, InputError], object]


class Frame(NamedTuple):
    """An image as the runtime takes it."""

    pixels: np.ndarray  # [h, w, C] uint8
    path: str | None

    @classmethod
    def read(cls, source: ImageSource, channels: int) -> "Frame":
        return cls(read_image(source, channels), os.fspath(source) if isinstance(source, str | os.PathLike) else None)


def read_batches(
    sources: Iterable[ImageSource], channels: int, size: int, on_error: ErrorHandler | None
) -> Iterator[list[Frame]]:
    """Yield batches of up to `size` frames while threads decode the next.

    An unreadable source ends the batch before it, so its error is handled or raised in its turn.
    """
    batch: list[Frame] = []
    for source, result in _read_ahead(iter(sources), channels, size):
        if isinstance(result, Frame):
            batch.append(result)
            if len(batch) < size and sum(frame.pixels.nbytes for frame in batch) < BATCH_BYTES:
                continue
        if batch:
            yield batch
            batch = []
        if isinstance(result, InputError):
            if on_error is None:
                raise result
            on_error(source, result)
    if batch:
        yield batch


def _read_ahead(
    sources: Iterator[ImageSource], channels: int, depth: int
) -> Iterator[tuple[ImageSource, Frame | InputError]]:
    """Keep up to `depth` reads under way; fewer while the images are large."""
    pool = ThreadPoolExecutor(min(depth, os.cpu_count() or 1), thread_name_prefix="yolo_engine-read")

    def start(source: ImageSource) -> tuple[ImageSource, Future[Frame | InputError]]:
        if isinstance(source, str | os.PathLike):
            return source, pool.submit(_try_read, source, channels)
        # Cameras and PIL's ImageSequence refill one object, so its pixels are taken before the next is asked for.
        done: Future[Frame | InputError] = Future()
        done.set_result(_try_read(source.copy() if isinstance(source, np.ndarray) else source, channels))
        return source, done

    try:
        pending = deque(map(start, islice(sources, 1)))
        while pending:
            source, future = pending.popleft()
            result = future.result()
            ahead = min(depth, 1 + BATCH_BYTES // result.pixels.nbytes) if isinstance(result, Frame) else 1
            pending.extend(map(start, islice(sources, max(0, ahead - len(pending)))))
            yield source, result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _try_read(source: ImageSource, channels: int) -> Frame | InputError:
    try:
        return Frame.read(source, channels)
    except InputError as error:
        return error
