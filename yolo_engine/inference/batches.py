"""Working on images ahead of the caller: in threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.media.images import ImageSource, read_image

BATCH_BYTES = 64 << 20
"""A batch closes early once its pixels pass this, and about as much again is read ahead."""

ErrorHandler = Callable[[ImageSource, InputError], object]
T = TypeVar("T")


class Frame(NamedTuple):
    """An image as the runtime takes it."""

    pixels: np.ndarray  # [h, w, C] uint8
    path: str | None

    @classmethod
    def read(cls, source: ImageSource, channels: int) -> Frame:
        return cls(read_image(source, channels), os.fspath(source) if isinstance(source, str | os.PathLike) else None)


def map_frames[T](
    work: Callable[[Frame], T],
    sources: Iterable[ImageSource],
    channels: int,
    threads: int,
    on_error: ErrorHandler | None,
) -> Iterator[T]:
    """Yield `work(frame)` for each source, while each of `threads` reads and works on a later one."""
    for source, result in _ahead(work, sources, channels, threads, 2 * threads):
        if isinstance(result, InputError):
            handle_error(source, result, on_error)
        else:
            yield result


def read_batches(
    sources: Iterable[ImageSource], channels: int, size: int, on_error: ErrorHandler | None, *, ahead: bool = True
) -> Iterator[list[Frame]]:
    """Yield batches of up to `size` frames while, with `ahead`, threads decode the next.

    An unreadable source ends the batch before it, so its error is handled or raised in its turn.
    """
    batch: list[Frame] = []
    threads, depth = min(size, os.cpu_count() or 1), size + 1 if ahead else 1
    try:
        for source, result in _ahead(lambda frame: frame, sources, channels, threads, depth):
            if isinstance(result, Frame):
                batch.append(result)
                if len(batch) < size and sum(frame.pixels.nbytes for frame in batch) < BATCH_BYTES:
                    continue
            if batch:
                yield batch
                batch = []
            if isinstance(result, InputError):
                handle_error(source, result, on_error)
    except Exception:  # of `sources`: what it gave before is answered first
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def handle_error(source: ImageSource, error: InputError, on_error: ErrorHandler | None) -> None:
    """Pass an unreadable source to `on_error` or, with none, raise."""
    if on_error is None:
        raise error
    on_error(source, error)


def _ahead[T](
    work: Callable[[Frame], T], sources: Iterable[ImageSource], channels: int, threads: int, depth: int
) -> Iterator[tuple[ImageSource, T | InputError]]:
    """Keep up to `depth` sources under way; fewer while the images are large.

    Whatever is ready is yielded before the next source is asked for, since a camera may be slow to give it. If
    `sources` raises, that comes after the results of those that it gave.
    """
    pool = ThreadPoolExecutor(threads, thread_name_prefix="yolo_engine")
    pending: deque[tuple[ImageSource, Future[T | InputError]]] = deque()
    room = 1  # until the size of an image is known

    def read(source: ImageSource) -> Frame | InputError:
        nonlocal room
        try:
            frame = Frame.read(source, channels)
        except InputError as error:
            return error
        room = min(depth, 2 + BATCH_BYTES // frame.pixels.nbytes)
        return frame

    def finish(source: ImageSource, taken: Frame | InputError | None) -> T | InputError:
        frame = taken or read(source)
        return work(frame) if isinstance(frame, Frame) else frame

    def oldest() -> tuple[ImageSource, T | InputError]:
        source, future = pending.popleft()
        return source, future.result()

    failure = None

    def until_failure() -> Iterator[ImageSource]:
        nonlocal failure
        try:
            for source in sources:  # noqa: UP028 (`yield from` would close the caller's generator with ours)
                yield source
        except Exception as error:
            failure = error

    try:
        for source in until_failure():
            # Cameras and PIL's ImageSequence refill one object, so its pixels are taken before the next is asked for.
            own = source.copy() if isinstance(source, np.ndarray) else source
            taken = None if isinstance(source, str | os.PathLike) else read(own)
            pending.append((source, pool.submit(finish, source, taken)))
            while pending and (len(pending) >= room or pending[0][1].done()):
                yield oldest()
        while pending:
            yield oldest()
        if failure:
            raise failure
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
