"""Video files, streams and cameras as upright RGB frames with their times."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np

from yolo_engine.errors import InputError, notice
from yolo_engine.media.clock import Clock
from yolo_engine.media.connection import Connection
from yolo_engine.media.feeds import RECONNECT, Feed
from yolo_engine.media.frames import Converter, deinterlaced
from yolo_engine.media.sound import Soundtrack

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0  # seconds before an attempt to reconnect; each pause is twice the last


class VideoFrame(NamedTuple):
    number: int  # from 0, counting the frames that a live source dropped too
    time: float  # seconds since the first frame; it always rises
    pixels: np.ndarray  # [h, w, 3] uint8 RGB, upright


class _Decoded(NamedTuple):
    number: int
    time: float
    frame: av.VideoFrame


type _Timed = tuple[float, av.VideoFrame]


class VideoReader:
    """An open video, to be iterated once and closed.

    A source is `endless` if it is a camera, or a stream that states no length. Unless `every_frame` is set it is then
    `live`, and gives only its newest frame each time one is asked for. An endless stream that drops is opened again,
    for up to `reconnect` seconds. Damage raises `InputError`, after all the frames that could be read. Setting `stop`
    ends the wait for a live frame or a connection.
    """

    def __init__(
        self,
        source: Path | Feed,
        every_frame: bool = False,
        stop: threading.Event | None = None,
        reconnect: float = RECONNECT,
    ) -> None:
        if not reconnect >= 0:
            raise InputError(f"reconnect is a number of seconds from 0 up, not {reconnect}")
        self.source = source
        self._stop, self._closing = stop or threading.Event(), threading.Event()
        self._reconnect = reconnect
        self._connection = first = Connection(source)
        self.endless = first.endless
        self.live = self.endless and not every_frame
        self.rate = first.rate  # frames a second
        self.frames = first.frames
        self.pixel_aspect = first.pixel_aspect  # a pixel's width over its height
        self.sound = Soundtrack(first.sound_decoder) if first.sound_decoder else None
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        if self._thread is None:
            self._connection.close()
        else:  # it closes the connection itself; a stalled stream is not waited for
            self._thread.join(1)

    def __iter__(self) -> Iterator[VideoFrame]:
        convert = None
        try:
            for number, seconds, frame in self._newest() if self.live else self._decoded():
                if convert is None:
                    convert = Converter(frame)
                    self.pixel_aspect **= -1 if convert.turn.transposed else 1
                yield VideoFrame(number, seconds, convert(frame))
        except av.FFmpegError as error:
            raise InputError(f"{self.source}: its frames cannot be converted to RGB: {error.strerror}") from None

    def _newest(self) -> Iterator[_Decoded]:
        """Decode in a thread that never waits for the caller, so that no backlog can build up."""
        newest: list[_Decoded] = []
        ending: list[Exception | None] = []
        changed = threading.Condition()

        def read() -> None:
            error, began = None, time.monotonic()
            try:
                with closing(self._decoded()) as frames:
                    for decoded in frames:
                        early = began + decoded.time - time.monotonic() if self._connection.segmented else 0
                        if self._closing.wait(max(0, early)):
                            break
                        with changed:
                            newest[:] = [decoded]
                            changed.notify()
            except Exception as raised:
                error = raised
            self._connection.close()
            with changed:
                ending.append(error)
                changed.notify()

        self._thread = threading.Thread(target=read, name="yolo_engine-live", daemon=True)
        self._thread.start()
        while True:
            with changed:
                while not (newest or ending or self._stop.is_set()):
                    changed.wait(0.1)
                if not newest:
                    break
                decoded = newest.pop()
            yield decoded
        if ending and ending[0] is not None:
            raise ending[0]

    def _decoded(self) -> Generator[_Decoded]:
        """The frames of one connection after another. Numbers run on, and times count the outages too."""
        first, count, seconds = self._connection, 0, 0.0
        for seconds, frame in self._timed(0.0):
            yield _Decoded(count, round(seconds, 6), frame)
            count += 1
        while count and self._has_dropped():
            notice(f"{self.source}: the stream dropped ({self._connection.failure or 'closed'}); reconnecting")
            if (resumed := self._resume(seconds, count)) is None:
                return
            opening, rest = resumed
            if self._repeats(first):
                notice(f"{self.source}: the server began the same video again, so it has ended")
                return
            for seconds, frame in chain([opening], rest):
                yield _Decoded(count, round(seconds, 6), frame)
                count += 1
        if damage := self._connection.damage(count):
            raise InputError(f"{self.source}: {damage}")

    def _timed(self, start: float) -> Iterator[_Timed]:
        """This connection's frames. A live source with no clock of its own, such as MJPEG, is timed by arrival."""
        connection = self._connection
        if not self.live:  # each thread holds a frame back
            connection.decoder.thread_type = "AUTO"
        clock, period = Clock(start, connection.may_jump), float(1 / self.rate)

        def keep_sound(packet: av.Packet) -> None:
            if self.sound and connection.sound_decoder:
                self.sound.add(packet, connection.sound_decoder, clock)

        for frame in deinterlaced(connection.decode(keep_sound)):
            pts = frame.dts if connection.format == "avi" or frame.pts is None else frame.pts  # AVI stores only dts
            stamp = None if pts is None else float(pts * connection.time_base)
            yield clock.time(time.monotonic() if self.live and not connection.has_timestamps else stamp, period), frame

    def _has_dropped(self) -> bool:
        """A server that restarts ends its streams as politely as one that is done, so every end counts as a drop."""
        is_stream = self.endless and isinstance(self.source, Feed) and not self.source.is_camera
        is_complete = self._connection.sized and not self._connection.failure
        return is_stream and self._reconnect > 0 and not is_complete

    def _resume(self, seconds: float, count: int) -> tuple[_Timed, Iterator[_Timed]] | None:
        """Connect until a frame comes. Returns it and those to follow, or None if there is nothing more to read."""
        dropped, pause = time.monotonic(), _FIRST_PAUSE
        while True:
            self._connection.close()
            if self._stopped_within(min(pause, dropped + self._reconnect - time.monotonic())):
                return None
            try:
                self._connection = Connection(self.source)
            except InputError as error:
                problem = str(error).removeprefix(f"{self.source}: ")
            else:
                if not self._connection.endless:  # a broadcast that is over, and now offered as a recording
                    return None
                frames = self._timed(seconds + float(1 / self.rate) + time.monotonic() - dropped)
                if opening := next(frames, None):
                    return opening, frames
                problem = self._connection.failure or "no frame came"
            if time.monotonic() - dropped >= self._reconnect:
                outage = f"did not come back within {self._reconnect:g} s"
                raise InputError(f"{self.source}: broke off after {count} frames, and {outage}: {problem}")
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _repeats(self, first: Connection) -> bool:
        """Whether a web server gives the same packet at the same timestamp again: a file sent without its length."""
        is_download = str(self.source).startswith("http") and first.has_timestamps and not first.segmented
        return is_download and self._connection.first_packet == first.first_packet

    def _stopped_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (self._stop.is_set() or self._closing.is_set()):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._stop.wait(min(left, 0.1))
        return True
