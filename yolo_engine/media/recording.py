"""Pictures with their times as an H.264 MP4 that plays in a browser."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, atomic_path, refuse_overwrite
from yolo_engine.media.gallery import video_mark
from yolo_engine.media.video import VideoReader

_TICKS = 90_000  # a second; MPEG's clock, which the usual frame rates divide
_X264 = {"preset": "veryfast", "crf": "20", "bf": "0"}  # with B-frames, an MP4's durations follow the decoding order
_MAX_SIDE = 16_384  # libx264's
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's codes


@contextmanager
def record(path: PathLike, video: VideoReader) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds an RGB picture of `video` at its time in seconds.

    The file appears when the block ends or is interrupted from the keyboard, if it was given any picture. After any
    other exception, whatever was at `path` is left as it was.
    """
    if Path(path).suffix.lower() != ".mp4":
        raise InputError(f"{path}: an annotated video is an MP4; end its name in .mp4")
    refuse_overwrite(path, [video.source] if isinstance(video.source, Path) else [])
    encoder, interruption = None, None
    with _as_os_error(path), ExitStack() as stack:

        def add(picture: Image.Image, seconds: float) -> None:
            nonlocal encoder
            encoder = encoder or stack.enter_context(_encoder(path, picture.size, video))
            encoder.add(picture, seconds)

        try:
            yield add
        except KeyboardInterrupt as raised:
            interruption = raised
    if interruption:
        raise interruption


@contextmanager
def _encoder(path: PathLike, size: tuple[int, int], video: VideoReader) -> Iterator[_Encoder]:
    with atomic_path(path) as draft:
        with av.open(f"file:{draft}", "w", format="mp4", container_options={"movflags": "+faststart"}) as container:
            encoder = _Encoder(container, size, video.rate, video.pixel_aspect)
            yield encoder
            encoder.finish()
        with draft.open("ab") as file:
            file.write(video_mark(video.source))


class _Encoder:
    """Takes its size from the first picture, with an odd side's last pixel repeated, since yuv420p needs even ones."""

    def __init__(
        self, container: av.container.OutputContainer, size: tuple[int, int], rate: Fraction, pixel_aspect: Fraction
    ) -> None:
        self._container = container
        self._stream = container.add_stream("libx264", rate=min(rate, Fraction(240)), options=_X264)
        shrink = min(1, _MAX_SIDE / max(size))
        self._size = max(1, int(size[0] * shrink)), max(1, int(size[1] * shrink))
        codec = self._stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in self._size)
        codec.pix_fmt, codec.thread_type = "yuv420p", "FRAME"
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS)
        codec.sample_aspect_ratio = pixel_aspect
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self._converter = VideoReformatter()
        self._period = max(1, round(_TICKS / rate))
        self._first: int | None = None
        self._last = -1

    def add(self, picture: Image.Image, seconds: float) -> None:
        pixels = np.asarray(picture if picture.size == self._size else picture.resize(self._size))
        if self._size[0] % 2 or self._size[1] % 2:
            pixels = np.pad(pixels, ((0, self._size[1] % 2), (0, self._size[0] % 2), (0, 0)), "edge")
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace="ITU709",
            dst_color_range=_LIMITED_RANGE,
        )
        tick = round(seconds * _TICKS)
        self._first = tick if self._first is None else self._first
        frame.pts = self._last = max(tick - self._first, self._last + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._mux(frame)

    def finish(self) -> None:
        self._mux(None)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._period  # the last frame's; the muxer shows the others until the next one is due
            self._container.mux(packet)


@contextmanager
def _as_os_error(path: PathLike) -> Iterator[None]:
    """Report FFmpeg's failures, such as a full disk, under the file's own name and not its draft's."""
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
