"""A video's sound, on its way from the reader to a recording."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from yolo_engine.media.clock import Clock

_BACKLOG = 2048  # packets that wait for a recording that may never start: about 40 s
_DRIFT = 0.1  # seconds that the sound may be early or late before it is cut or padded
_LONGEST_SILENCE = 600  # seconds; the rest of a longer gap is skipped, and not encoded


class Soundtrack:
    """The packets that the reader has met. They are decoded only if a recording takes them, on its own thread."""

    def __init__(self, decoder: av.AudioCodecContext) -> None:
        self.rate = 44_100 if decoder.sample_rate == 44_100 else 48_000
        self.layout = av.AudioLayout("mono" if decoder.layout.nb_channels == 1 else "stereo")
        self.wanted = False
        self._packets: deque[tuple[av.Packet, av.AudioCodecContext, Clock]] = deque()
        self._clock: tuple[Clock, Clock] | None = None  # the pictures' and the sound's own, for one connection
        self._frames: deque[tuple[float, av.AudioFrame]] = deque()

    def add(self, packet: av.Packet, decoder: av.AudioCodecContext, pictures: Clock) -> None:
        self._packets.append((packet, decoder, pictures))
        if not self.wanted and len(self._packets) > _BACKLOG:
            self._packets.popleft()

    def until(self, seconds: float) -> Iterator[tuple[float, av.AudioFrame]]:
        """Take the frames that begin before this time of the video, with their own times."""
        while self._frames or self._decode_next():
            if self._frames and self._frames[0][0] >= seconds:
                return
            if self._frames:
                yield self._frames.popleft()

    def _decode_next(self) -> bool:
        if not self._packets:
            return False
        packet, decoder, pictures = self._packets.popleft()
        if self._clock is None or self._clock[0] is not pictures:
            self._clock = pictures, pictures.companion()
        with suppress(av.FFmpegError):  # a damaged packet leaves a moment of silence
            for frame in decoder.decode(packet):
                self._frames.append((self._clock[1].time(frame.time, frame.samples / frame.sample_rate), frame))
        return True


class SoundEncoder:
    """Writes a soundtrack as AAC, which browsers play, in step with the pictures."""

    def __init__(self, container: av.container.OutputContainer, track: Soundtrack, start: float) -> None:
        self._container, self._track, self._start = container, track, start
        options = {"aac_coder": "fast", "b": str(80_000 * track.layout.nb_channels)}
        self._stream = container.add_stream("aac", rate=track.rate, layout=track.layout, options=options)
        self._resampler: tuple[object, av.AudioResampler] | None = None
        self._written = 0  # samples

    def write_until(self, seconds: float) -> None:
        rate = self._track.rate
        for time, frame in self._track.until(seconds):
            gap = round((time - self._start) * rate) - self._written
            if self._written and abs(gap) < _DRIFT * rate:
                gap = 0
            self._written += max(0, gap - _LONGEST_SILENCE * rate)
            for left in range(min(gap, _LONGEST_SILENCE * rate), 0, -rate):
                self._write(np.zeros((self._track.layout.nb_channels, min(left, rate)), np.float32))
            with suppress(av.ArgumentError, av.InvalidDataError):
                for part in self._resampled(frame):
                    self._write(np.nan_to_num(part.to_ndarray()[:, max(0, -gap) :]))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))

    def _resampled(self, frame: av.AudioFrame) -> list[av.AudioFrame]:
        kind = frame.format.name, frame.layout.name, frame.sample_rate
        if self._resampler is None or self._resampler[0] != kind:
            self._resampler = kind, av.AudioResampler("fltp", self._track.layout, self._track.rate)
        return self._resampler[1].resample(frame)

    def _write(self, samples: np.ndarray) -> None:
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._track.layout.name)
            frame.sample_rate, frame.time_base, frame.pts = (
                self._track.rate,
                Fraction(1, self._track.rate),
                self._written,
            )
            self._written += frame.samples
            self._container.mux(self._stream.encode(frame))
