"""Images and videos as one stream of results and failures. PyAV is imported only once a video is opened."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from yolo_engine.errors import InputError, notice
from yolo_engine.inference.streaming import Frame
from yolo_engine.media.sources import Source, is_video

if TYPE_CHECKING:
    from yolo_engine.media.video import VideoReader

type Stream = Callable[..., Iterator[Any]]
"""A model's `stream`, with its options bound. It is given the images, `keep_images` and `on_error`."""


@dataclass(slots=True)
class Result:
    """What a model made of one image or frame."""

    position: int  # of the source, among all
    source: Source
    found: Any  # what the model's stream yields, such as `Detections`
    video: VideoReader | None = None  # only in the process that reads it


@dataclass(slots=True)
class Failure:
    """A source that could not be read, or not to its end."""

    position: int
    source: Source
    error: InputError


type Item = Result | Failure


def results(
    stream: Stream,
    sources: Sequence[Source],
    keep_images: bool,
    every_frame: bool,
    reconnect: float,
    stop: threading.Event | None = None,
) -> Generator[Item]:
    """An item for each image and each frame, in order. The last three arguments are those of `VideoReader`."""
    for videos, run in groupby(enumerate(sources), lambda entry: is_video(entry[1])):
        numbered = list(run)
        if not videos:
            yield from image_results(stream, [source for _, source in numbered], numbered[0][0], keep_images)
            continue
        for position, source in numbered:
            if not (stop and stop.is_set()):
                yield from video_results(stream, source, position, keep_images, every_frame, reconnect, stop)


def image_results(stream: Stream, paths: Sequence[Any], first: int = 0, keep_images: bool = False) -> Iterator[Item]:
    """An item for each of `paths`, whatever it is called. Their positions count from `first`."""
    numbered, failures = enumerate(paths, first), deque[Failure]()

    def fail(_: object, error: InputError) -> None:
        failures.append(Failure(*next(numbered), error))

    for found in stream(paths, keep_images=keep_images, on_error=fail):
        while failures:
            yield failures.popleft()
        yield Result(*next(numbered), found)
    yield from failures


def video_results(
    stream: Stream,
    source: Source,
    position: int,
    keep_images: bool,
    every_frame: bool,
    reconnect: float,
    stop: threading.Event | None = None,
) -> Generator[Item]:
    """An item for each frame and then, if the video is damaged, the failure that says so."""
    from yolo_engine.media.video import VideoReader

    try:
        video = VideoReader(source, every_frame, stop, reconnect)
    except InputError as error:
        yield Failure(position, source, error)
        return
    name, damage, done, seen = str(source), [], 0, 0

    def frames() -> Iterator[Frame]:
        """The thread that decodes also closes the video, once nothing refers to this generator."""
        try:
            with video:
                for number, seconds, pixels in video:
                    yield Frame(pixels, name, number, seconds)
        except InputError as error:
            damage.append(Failure(position, source, error))

    try:
        # A stream reads ahead, by when a live frame would be stale.
        for images in ([frame] for frame in frames()) if video.live else [frames()]:
            for found in stream(images, keep_images=keep_images):
                done, seen = done + 1, found.frame + 1
                yield Result(position, source, found, video)
    finally:
        if done < seen:
            notice(f"{source}: dropped {seen - done} of {seen} frames to keep up; --every-frame drops none")
    yield from damage
