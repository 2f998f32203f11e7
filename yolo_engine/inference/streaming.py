"""Running a model on many images: in threads, in order and in bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.media.images import ImageSource, read_image
from yolo_engine.media.sources import find_images
from yolo_engine.runtimes.base import Runtime

AHEAD_BYTES = 96 << 20
"""The pixels that may be read ahead of the caller, beyond two images."""

_PARTING_SECONDS = 0.2  # that a closed stream waits for its source, which may never answer

type ErrorHandler = Callable[[Any, InputError], object]
type Images = Iterable[ImageSource | Frame]
type Work[T] = Callable[[Sequence[Frame]], Sequence[T]]


class Frame(NamedTuple):
    """A decoded image that nothing else will change, and where it is from."""

    pixels: np.ndarray  # [h, w, C] uint8
    source: str | None = None
    number: int = 0  # in a video
    time: float | None = None

    @classmethod
    def read(cls, image: ImageSource | Frame, channels: int, *, copy: bool = False) -> Frame:
        """`copy` is for pixels that outlive the call, since the caller may refill its array."""
        if isinstance(image, Frame):
            fits = image.pixels.shape[2] == channels
            return image if fits else image._replace(pixels=read_image(image.pixels, channels))
        pixels = read_image(image.copy() if copy and isinstance(image, np.ndarray) else image, channels)
        return cls(pixels, os.fspath(image) if isinstance(image, str | os.PathLike) else None)


def stream_through[T](
    runtime: Runtime,
    work: Callable[[Runtime, Sequence[Frame]], Sequence[T]],
    sources: Images | PathLike,
    batch_size: int | None,
    on_error: ErrorHandler | None,
) -> Iterator[T]:
    """A model's `stream`: `work` gives a result for each frame of a batch, on the form of `runtime` that suits."""
    images, channels = checked_images(sources, batch_size), runtime.architecture.input.channels
    count = len(images) if isinstance(images, Sized) else None
    if batch_size == 1 or count == 1:
        return one_by_one(partial(work, runtime), images, channels, on_error)
    if not batch_size:
        wide = runtime.for_streams()
        runtime = wide if count is None or count >= wide.lanes else runtime
    batch_size = batch_size or runtime.batch_size
    if count:  # leave no lane without work
        batch_size = min(batch_size, -(-count // runtime.lanes))
    return Overlap(partial(work, runtime), channels, runtime.lanes, batch_size).results(images, on_error)


def checked_images(sources: Images | PathLike, batch_size: int | None) -> Images:
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size is a whole number from 1 up, not {batch_size}")
    if isinstance(sources, np.ndarray) and sources.dtype.kind in "uif" and sources.ndim != 4:
        raise InputError(f"an array of images is [N, height, width, channels], not {list(sources.shape)}")
    return find_images([sources]) if isinstance(sources, str | os.PathLike) else sources


def one_by_one[T](work: Work[T], images: Images, channels: int, on_error: ErrorHandler | None) -> Iterator[T]:
    """Answer each image in the caller's thread, before the next is asked for."""
    for image in images:
        try:
            frames = [Frame.read(image, channels, copy=True)]
        except InputError as error:
            if on_error is None:
                raise
            on_error(image, error)
        else:
            yield from work(frames)
            del frames


class _Task(NamedTuple):
    read: Callable[[], Frame | InputError]
    answer: SimpleQueue[Any]  # gets the result, the `InputError` of an unreadable image, or `_Crash`


class _Crash(NamedTuple):
    error: BaseException


class Overlap[T]:
    """One stream. A thread draws on the source, `lanes` threads run batches, and the caller only waits for answers.

    So a source that is slow to give its next image holds no result back. A lane takes the images that have come, up
    to `batch_size`. A list is cut into the same batches every time, so that its results repeat to the last digit.
    """

    def __init__(self, work: Work[T], channels: int, lanes: int, batch_size: int) -> None:
        self._work, self._channels, self._batch_size = work, channels, batch_size
        self._lanes = ThreadPoolExecutor(lanes, "yolo_engine-lane")
        # Several lanes fill the cores, and each decodes its own images while they are fresh in its cache.
        readers = min(batch_size, os.cpu_count() or 1)
        self._readers = ThreadPoolExecutor(readers, "yolo_engine-read") if lanes == 1 else None
        self._waiting: deque[list[_Task]] = deque()
        self._idle, self._taking = lanes, threading.Lock()
        self._order: SimpleQueue[tuple[Any, SimpleQueue[Any]] | _Crash | None] = SimpleQueue()
        self._depth = 2 * lanes * batch_size + 1
        self._room = 1  # for images under way; it grows once their size is known
        self._closed = False

    def results(self, images: Images, on_error: ErrorHandler | None) -> Iterator[T]:
        """If `images` raises, that comes after the results of those that it gave."""
        feed, delivered = self._feed(images), SimpleQueue[None]()

        def feed_apart() -> None:
            for _ in feed:
                delivered.get()

        feeder = threading.Thread(None, copy_context().run, "yolo_engine-feed", [feed_apart], daemon=True)
        if at_hand := isinstance(images, list | tuple):  # it never blocks, so spare each image a change of threads
            next(feed, None)
        else:
            feeder.start()
        try:
            while entry := self._order.get():
                answer = entry if isinstance(entry, _Crash) else entry[1].get()
                if isinstance(answer, _Crash):
                    raise answer.error
                next(feed, None) if at_hand else delivered.put(None)
                if not isinstance(answer, InputError):
                    yield answer
                elif on_error is None:
                    raise answer
                else:
                    on_error(entry[0], answer)
        finally:
            self._closed = True
            delivered.put(None)
            for pool in filter(None, (self._lanes, self._readers)):
                pool.shutdown(wait=False, cancel_futures=True)
            with suppress(RuntimeError):  # it was not needed, or Python is exiting
                feeder.join(_PARTING_SECONDS)

    def _feed(self, images: Images) -> Iterator[None]:
        """Hand the images to the lanes. It yields whenever it must wait for the caller to take one more result."""
        under_way, listed = 0, isinstance(images, Sized)
        try:
            remaining = iter(images)
            while not self._closed:
                count = min(self._batch_size, self._room // 2 or 1) if listed else 1
                if under_way + count > max(self._room, count):
                    yield
                    under_way -= 1
                    continue
                tasks: list[_Task] = []
                try:
                    tasks.extend(map(self._task, islice(remaining, count)))
                finally:
                    self._hand_over(tasks, 1 if listed else self._batch_size)
                if not tasks:
                    break
                under_way += len(tasks)
            self._order.put(None)
        except BaseException as error:
            self._order.put(_Crash(error))

    def _task(self, image: ImageSource | Frame) -> _Task:
        read: Callable[[], Frame | InputError] = partial(self._read, image)
        if not isinstance(image, str | os.PathLike | bytes):
            # Cameras and PIL's ImageSequence refill one object, so its pixels are taken before the next is asked for.
            read = [read()].pop
        elif self._readers:
            read = self._readers.submit(read).result
        self._order.put((image, answer := SimpleQueue[Any]()))
        return _Task(read, answer)

    def _read(self, image: ImageSource | Frame) -> Frame | InputError:
        try:
            frame = Frame.read(image, self._channels, copy=True)
        except InputError as error:
            return error
        self._room = min(self._depth, 2 + AHEAD_BYTES // frame.pixels.nbytes)
        return frame

    def _hand_over(self, tasks: list[_Task], most: int) -> None:
        with self._taking:
            self._waiting.append(tasks)
            if self._idle:
                self._idle -= 1
                self._lanes.submit(self._lane, most)

    def _lane(self, most: int) -> None:
        """Answer the groups that are waiting, up to `most` at a time, until there are none."""
        while not self._closed:
            with self._taking:
                if not (count := len(self._waiting)):
                    self._idle += 1
                    return
                # A part of a batch is a power of two, since a GPU keeps a graph for each size.
                count = most if count >= most else 1 << count.bit_length() - 1
                tasks = [task for _ in range(count) for task in self._waiting.popleft()]
            self._answer(tasks)

    def _answer(self, tasks: list[_Task]) -> None:
        try:
            read = [task.read() for task in tasks]
            frames = [frame for frame in read if isinstance(frame, Frame)]
            results = iter(self._work(frames) if frames else ())
            answers: list[Any] = [next(results) if isinstance(frame, Frame) else frame for frame in read]
        except BaseException as error:
            answers = [_Crash(error)] * len(tasks)
        for task, answer in zip(tasks, answers, strict=True):
            task.answer.put(answer)
