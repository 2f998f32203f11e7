"""One opening of a video file, stream or camera: its decoded frames, and the packets of its sound."""

import errno
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from yolo_engine.errors import InputError
from yolo_engine.media.feeds import Feed
from yolo_engine.media.images import MAX_PIXELS

TIMEOUT = 15.0
"""Seconds of silence after which a connection to a stream or camera is given up."""

_STATE_THEIR_LENGTH = {"mov", "matroska"}  # other containers guess it, or measure what is left of them
_SEGMENTED = {"hls", "dash"}  # these deliver seconds of frames at a time


class Connection:
    """An open container with a video that can be decoded. Its attributes outlive `close`."""

    def __init__(self, source: Path | Feed) -> None:
        self._source = source
        self._container = container = _open(source)
        streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            container.close()
            raise InputError(f"{source}: holds no video that can be decoded")
        best = container.streams.best("video")
        self._stream = stream = next((stream for stream in streams if stream is best), streams[0])
        self.decoder = stream.codec_context
        self.decoder.options = {"max_pixels": str(MAX_PIXELS)}
        self._sound = sound if isinstance(sound := container.streams.best("audio"), av.AudioStream) else None
        self.sound_decoder = self._sound.codec_context if self._sound else None

        self.format = container.format.name.partition(",")[0]
        self.segmented = self.format in _SEGMENTED
        flags = av.format.Flags(container.format.flags)
        self.has_timestamps = av.format.Flags.no_timestamps not in flags
        self.may_jump = av.format.Flags.ts_discont in flags  # whether its clock may be set forward
        self.duration = (container.duration or 0) / av.time_base  # seconds; 0 if it is not stated
        self.endless = isinstance(source, Feed) and (source.is_camera or not self.duration)
        self.sized = bool(container.size) and not self.segmented  # whether its length in bytes is stated
        self.time_base = _fraction(stream.time_base or 1)
        self.rate = _fraction(stream.average_rate or stream.guessed_rate or 25)
        self.frames = stream.frames or round(self.duration * self.rate) or None
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio or 1)

        self.first_packet: tuple[int | None, bytes] | None = None  # its timestamp and contents
        self.failure: str | None = None  # why it broke off, once `decode` has ended
        self._damaged, self._reached = 0, 0.0

    def close(self) -> None:
        self._container.close()

    def decode(self, on_sound: Callable[[av.Packet], None]) -> Iterator[av.VideoFrame]:
        """Every frame that can be decoded. The sound's packets are passed on as they are met."""
        for packet in self._packets(on_sound):
            try:
                frames = self.decoder.decode(packet)
            except av.FFmpegError:
                self._damaged += 1
                continue
            self._damaged += sum(frame.is_corrupt for frame in frames)
            yield from frames

    def damage(self, count: int) -> str | None:
        """What was wrong with the video, once `decode` has ended after `count` frames."""
        stated = self.duration if self.format in _STATE_THEIR_LENGTH else 0
        if self.failure:
            return f"broke off after {count} frames: {self.failure}"
        if not count:
            return "no frame could be decoded"
        if self._reached < stated - max(0.5, 2 / float(self.rate)):
            return f"cut short, at {self._reached:.1f} of {stated:.1f} s"
        if self._damaged and not self.endless:  # a live source is joined between key frames, and loses packets
            return f"{self._damaged} frame(s) are damaged; {count} could be read"
        return None

    def _packets(self, on_sound: Callable[[av.Packet], None]) -> Iterator[av.Packet | None]:
        """The video's, and then None, which makes the decoder give up the frames that it holds."""
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:  # of any stream: sound may outlast the picture
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached = max(self._reached, end)
                if packet.size and packet.stream is self._stream:
                    self.first_packet = self.first_packet or (packet.pts, bytes(packet))
                    yield packet
                elif packet.size and packet.stream is self._sound and self.sound_decoder:
                    on_sound(packet)
        except av.FFmpegError as error:
            # This is also how an HTTP reply of no stated length ends.
            ended = isinstance(self._source, Feed) and not self._source.is_camera and error.errno == errno.EIO
            self.failure = None if ended else _reason(error)
        yield None


def _open(source: Path | Feed) -> av.container.InputContainer:
    """FFmpeg's errors quote the address, password and all, so none of them is let through."""
    try:
        if isinstance(source, Path):
            # A playlist saved under a video's name must not make us fetch anything.
            return av.open(f"file:{source}", options={"protocol_whitelist": "file"})
        if source.is_camera:
            return _open_camera(source.address)
        options = {"rtsp_flags": "prefer_tcp"} if source.address.startswith("rtsp") else {}  # UDP smears frames
        return av.open(source.address, options=options, timeout=TIMEOUT)
    except av.FFmpegError as error:
        problem = _reason(error)
    raise InputError(f"{source}: {problem}")


def _open_camera(name: str) -> av.container.InputContainer:
    if sys.platform == "darwin":  # its default of 29.97 frames a second is one that most cameras refuse
        return av.open(name, format="avfoundation", options={"framerate": "30"}, timeout=TIMEOUT)
    return av.open(f"/dev/video{name}" if name.isdecimal() else name, format="v4l2", timeout=TIMEOUT)


def _reason(error: av.FFmpegError) -> str:
    if isinstance(error, av.ExitError):
        return f"no answer for {TIMEOUT:g} s"
    if isinstance(error, av.InvalidDataError | av.EOFError):
        return "not a video in a known format, or a damaged or unfinished one"
    return str(error.strerror)


def _fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator)
