"""Video files, streams and cameras as upright RGB frames with their times."""

import errno
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from yolo_engine.errors import InputError
from yolo_engine.media.feeds import Feed
from yolo_engine.media.images import MAX_PIXELS

TIMEOUT = 15.0
"""Seconds of silence after which a stream or camera is given up."""

_STATE_THEIR_LENGTH = {"mov", "matroska"}  # other containers guess it, or measure what is left of them
_SEGMENTED = {"hls", "dash"}  # these deliver seconds of frames at a time
_JUMP = 10.0  # seconds; as in FFmpeg's own `dts_delta_threshold`
# PyAV 17, the last for Python 3.10, refuses a file whose title is not UTF-8 unless it is told not to.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
_open_any = partial(av.open, mode="r", **_LENIENT)


class VideoFrame(NamedTuple):
    number: int  # from 0, counting the frames that a live source dropped too
    time: float  # seconds since the first frame; it always rises
    pixels: np.ndarray  # [h, w, 3] uint8 RGB, upright


_Decoded = tuple[int, float, av.VideoFrame]


class VideoReader:
    """An open video, to be iterated once and closed.

    A source is `live` if it is a camera, or a stream that states no length. It then gives only its newest frame each
    time one is asked for, unless `every_frame` is set. Damage raises `InputError`, after all the frames that could be
    read. Setting `stop` ends the wait for a live frame.
    """

    def __init__(self, source: Path | Feed, every_frame: bool = False, stop: threading.Event | None = None) -> None:
        self.source = source
        self._stop = stop or threading.Event()
        self._container = _open(source)
        streams = [s for s in self._container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            self._container.close()
            raise InputError(f"{source}: holds no video that can be decoded")
        best = self._container.streams.best("video")
        self._stream = next((stream for stream in streams if stream is best), streams[0])
        self._format = self._container.format.name.partition(",")[0]
        self._endless = isinstance(source, Feed) and (source.is_camera or not self._container.duration)
        self.live = self._endless and not every_frame
        self.rate = _fraction(self._stream.average_rate or self._stream.guessed_rate or 25)  # frames a second
        self.frames = self._stream.frames or round((self._container.duration or 0) / av.time_base * self.rate) or None
        self.pixel_aspect = _fraction(self._stream.sample_aspect_ratio or 1)  # a pixel's width over its height
        self._stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        if not self.live:  # each thread holds a frame back
            self._stream.codec_context.thread_type = "AUTO"
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> VideoReader:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        if self._thread is None:
            self._container.close()
        else:  # it closes the container itself; a stalled stream is not waited for
            self._thread.join(1)

    def __iter__(self) -> Iterator[VideoFrame]:
        converter, turn = VideoReformatter(), None
        for number, seconds, frame in self._newest() if self.live else self._timed():
            if turn is None:
                turn = _Turn.of(frame)
                self.pixel_aspect **= -1 if turn.transposed else 1
            try:
                pixels = converter.reformat(frame, format="rgb24").to_ndarray()
            except av.FFmpegError as error:
                raise InputError(f"{self.source}: its colours cannot be converted to RGB: {error.strerror}") from None
            yield VideoFrame(number, seconds, turn(pixels))

    def _newest(self) -> Iterator[_Decoded]:
        """Decode in a thread that never waits for the caller, so that no backlog can build up."""
        newest: list[_Decoded] = []
        ending: list[Exception | None] = []
        changed = threading.Condition()

        def read() -> None:
            error, began = None, time.monotonic()
            try:
                with self._container, closing(self._timed()) as frames:
                    for decoded in frames:
                        early = began + decoded[1] - time.monotonic() if self._format in _SEGMENTED else 0
                        if self._closing.wait(max(0, early)):
                            break
                        with changed:
                            newest[:] = [decoded]
                            changed.notify()
            except Exception as raised:
                error = raised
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

    def _timed(self) -> Generator[_Decoded]:
        """Number and time the frames. A live source with no clock of its own, such as MJPEG, is timed by arrival."""
        flags = av.format.Flags(self._container.format.flags)
        by_arrival = self.live and av.format.Flags.no_timestamps in flags
        period, origin, seconds = float(1 / self.rate), None, 0.0
        for number, frame in enumerate(self._decoded()):
            pts = frame.dts if self._format == "avi" or frame.pts is None else frame.pts  # AVI stores only the former
            stamp = time.monotonic() if by_arrival else None if pts is None else float(pts * self._stream.time_base)
            expected = seconds + period if number else 0.0
            if stamp is None:
                seconds = expected
            else:
                step = 0 if origin is None else stamp - origin - seconds
                if origin is None or step < -1 or (step > _JUMP and av.format.Flags.ts_discont in flags):
                    origin = stamp - expected  # the clock was set, as where two recordings are joined
                seconds = max(stamp - origin, seconds + 1e-4) if number else 0.0
            yield number, round(seconds, 6), frame

    def _decoded(self) -> Iterator[av.VideoFrame]:
        count, damaged, reached, failure = 0, 0, 0.0, None

        def packets() -> Iterator[av.Packet | None]:
            """The video's, and then None, which makes the decoder give up the frames that it holds."""
            nonlocal reached, failure
            try:
                for packet in self._container.demux():
                    if packet.pts is not None and packet.time_base:  # of any stream: sound may outlast the picture
                        reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                    if packet.stream is self._stream and packet.size:
                        yield packet
            except av.FFmpegError as error:
                # This is also how an HTTP reply of no stated length ends.
                ended = isinstance(self.source, Feed) and not self.source.is_camera and error.errno == errno.EIO
                failure = None if ended else _reason(error)
            yield None

        for packet in packets():
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                damaged += 1
                continue
            damaged += sum(frame.is_corrupt for frame in frames)
            count += len(frames)
            yield from frames
        stated = (self._container.duration or 0) / av.time_base if self._format in _STATE_THEIR_LENGTH else 0
        if failure:
            raise InputError(f"{self.source}: broke off after {count} frames: {failure}")
        if not count:
            raise InputError(f"{self.source}: no frame could be decoded")
        if reached < stated - max(0.5, 2 / float(self.rate)):
            raise InputError(f"{self.source}: cut short, at {reached:.1f} of {stated:.1f} s")
        if damaged and not self._endless:  # a live source is joined between key frames, and loses packets
            raise InputError(f"{self.source}: {damaged} frame(s) are damaged; {count} could be read")


class _Turn(NamedTuple):
    """What sets a frame upright: one of the eight ways to turn and mirror it."""

    transposed: bool = False
    across: int = 1  # -1 reverses each row, after any transposition
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> _Turn:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) is shown at (ax + cy, bx + dy)
        transposed = abs(b) > abs(a)
        return cls(transposed, *(-1 if value < 0 else 1 for value in ((c, b) if transposed else (a, d))))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        turned = pixels.swapaxes(0, 1) if self.transposed else pixels
        return np.ascontiguousarray(turned[:: self.down, :: self.across])


def _open(source: Path | Feed) -> av.container.InputContainer:
    """FFmpeg's errors quote the address, password and all, so none of them is let through."""
    try:
        if isinstance(source, Path):
            # A playlist saved under a video's name must not make us fetch anything.
            return _open_any(f"file:{source}", options={"protocol_whitelist": "file"})
        if source.is_camera:
            return _open_camera(source.address)
        options = {"rtsp_flags": "prefer_tcp"} if source.address.startswith("rtsp") else {}  # UDP smears frames
        return _open_any(source.address, options=options, timeout=TIMEOUT)
    except av.FFmpegError as error:
        problem = _reason(error)
    raise InputError(f"{source}: {problem}")


def _open_camera(name: str) -> av.container.InputContainer:
    if sys.platform == "darwin":  # its default of 29.97 frames a second is one that most cameras refuse
        return _open_any(name, format="avfoundation", options={"framerate": "30"}, timeout=TIMEOUT)
    if sys.platform == "win32":
        if not name.startswith("video="):
            raise InputError(f'camera {name}: on Windows, give its name, as in "video=Integrated Camera"')
        return _open_any(name, format="dshow", timeout=TIMEOUT)
    return _open_any(f"/dev/video{name}" if name.isdecimal() else name, format="v4l2", timeout=TIMEOUT)


def _reason(error: av.FFmpegError) -> str:
    if isinstance(error, av.ExitError):
        return f"no answer for {TIMEOUT:g} s"
    if isinstance(error, av.InvalidDataError | av.EOFError):
        return "not a video in a known format, or a damaged or unfinished one"
    return str(error.strerror)


def _fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator)
