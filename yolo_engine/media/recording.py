"""Pictures with their times, and their source's sound, as an H.264 MP4 that plays in a browser."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, atomic_path, refuse_overwrite
from yolo_engine.media.gallery import video_mark
from yolo_engine.media.images import size_within
from yolo_engine.media.sound import SoundEncoder
from yolo_engine.media.video import VideoReader

_TICKS = 90_000  # a second; MPEG's clock, which the usual frame rates divide
_X264 = {  # a third of the time of "veryfast" at crf 20, at the same size and PSNR on footage of traffic
    "preset": "superfast",
    "crf": "23",
    "x264-params": "subme=0:aq-mode=0:weightp=0:scenecut=0",
    "bf": "0",  # with B-frames, an MP4's durations follow the decoding order
}
_MAX_SIDE = 16_384  # libx264's
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's codes
_FRAGMENTED = {  # times are in microseconds
    "movflags": "delay_moov+default_base_moof+skip_trailer",  # no absolute offsets, so a mark may follow a fragment
    "frag_duration": "1000000",
    "max_interleave_delta": "1000000",  # how long pictures wait for sound that has stalled
    "flush_packets": "1",
}


@contextmanager
def record(path: PathLike, video: VideoReader) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds an RGB picture of `video` at its time in seconds, with the sound up to then.

    The copy of a file appears when the block ends or is interrupted from the keyboard, if it was given any picture.
    After any other exception, whatever was at `path` is left as it was. An endless source cannot be read again, so its
    recording is written at `path` a second at a time, and what is there plays however the process ends.
    """
    if Path(path).suffix.lower() != ".mp4":
        raise InputError(f"{path}: an annotated video is an MP4; end its name in .mp4")
    refuse_overwrite(path, [video.source] if isinstance(video.source, Path) else [])
    mark = video_mark(video.source)
    if video.sound:
        video.sound.wanted = True
    encoder, interruption = None, None
    with _as_os_error(path), ExitStack() as stack:

        def add(picture: Image.Image, seconds: float) -> None:
            nonlocal encoder
            if encoder is None:
                container = stack.enter_context((_growing if video.endless else _whole)(path, mark))
                encoder = _Encoder(container, picture.size, video, seconds)
            encoder.add(picture, seconds)

        try:
            yield add
        except BaseException as raised:
            if not (video.endless or isinstance(raised, KeyboardInterrupt)):
                raise
            interruption = raised
        if encoder:
            encoder.finish()
    if interruption:
        raise interruption


@contextmanager
def _whole(path: PathLike, mark: bytes) -> Iterator[av.container.OutputContainer]:
    with atomic_path(path) as draft:
        with av.open(f"file:{draft}", "w", format="mp4", container_options={"movflags": "+faststart"}) as container:
            yield container
        with draft.open("ab") as file:
            file.write(mark)


@contextmanager
def _growing(path: PathLike, mark: bytes) -> Iterator[av.container.OutputContainer]:
    with (
        _FragmentFile(path, mark) as file,
        av.open(file, "w", format="mp4", container_options=_FRAGMENTED) as container,
    ):
        yield container


class _FragmentFile(ExitStack):
    """Takes the muxer's bytes, and stores whole fragments, each followed by the mark. The first makes the file."""

    def __init__(self, path: PathLike, mark: bytes) -> None:
        super().__init__()
        self._path, self._mark = path, mark
        self._file: BinaryIO | None = None
        self._pending = bytearray()

    def write(self, data: bytes) -> int:
        self._pending += data
        end = 0  # an MP4 is a list of boxes, each of which begins with its length and kind; `mdat` ends a fragment
        while end + 8 <= len(self._pending):
            kind, end = self._pending[end + 4 : end + 8], end + max(8, int.from_bytes(self._pending[end : end + 4]))
            if kind == b"mdat" and end <= len(self._pending):
                self._store(self._pending[:end] + self._mark)
                del self._pending[:end]
                end = 0
        return len(data)

    def _store(self, fragment: bytearray) -> None:
        if self._file is None:
            with atomic_path(self._path) as draft:
                draft.write_bytes(fragment)
                self._file = self.enter_context(draft.open("ab", buffering=0))
            return
        try:
            unwritten = memoryview(fragment)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None


class _Encoder:
    """Takes its size from the first picture, with an odd side's last pixel repeated, since yuv420p needs even ones."""

    def __init__(
        self, container: av.container.OutputContainer, size: tuple[int, int], video: VideoReader, start: float
    ) -> None:
        self._container, self._start = container, start
        # Frames that the encoder holds back would be lost with the process.
        options = _X264 | ({"tune": "zerolatency"} if video.endless else {})
        self._stream = container.add_stream("libx264", rate=min(video.rate, Fraction(240)), options=options)
        self._size = size_within(size, _MAX_SIDE)
        codec = self._stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in self._size)
        codec.pix_fmt, codec.thread_type = "yuv420p", "SLICE" if video.endless else "FRAME"
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS)
        codec.sample_aspect_ratio = video.pixel_aspect
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self._sound = SoundEncoder(container, video.sound, start) if video.sound else None
        self._converter = VideoReformatter()
        self._period = max(1, round(_TICKS / video.rate))
        self._last = -1

    def add(self, picture: Image.Image, seconds: float) -> None:
        pixels = np.asarray(picture if picture.size == self._size else picture.resize(self._size))
        if self._size[0] % 2 or self._size[1] % 2:
            pixels = np.pad(pixels, ((0, self._size[1] % 2), (0, self._size[0] % 2), (0, 0)), "edge")
        frame = self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace="ITU709",
            dst_color_range=_LIMITED_RANGE,
        )
        frame.pts = self._last = max(round((seconds - self._start) * _TICKS), self._last + 1)
        frame.time_base = Fraction(1, _TICKS)
        if self._sound:
            self._sound.write_until(seconds)
        self._mux(frame)

    def finish(self) -> None:
        self._mux(None)
        if self._sound:
            self._sound.write_until(self._start + (self._last + self._period) / _TICKS)
            self._sound.finish()

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._period  # the last frame's; the muxer shows the others until the next one is due
            self._container.mux(packet)


@contextmanager
def _as_os_error(path: PathLike) -> Iterator[None]:
    """Report failures to write, such as a full disk, under the file's own name and not its draft's."""
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
