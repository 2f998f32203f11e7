"""Decoded video frames as a player shows them: progressive, upright, and in standard-range RGB."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby
from typing import NamedTuple

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorTrc, VideoReformatter

_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ, and the HLG that phones record
_TONE_MAPPING = "out_transfer=bt709:out_primaries=bt709:intent=perceptual"


def deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One frame for each frame, with its timestamps. From the first interlaced one on, each is held until the next."""
    for _, run in groupby(frames, _layout):
        for frame in run:
            if frame.interlaced_frame:
                yield from _through_deinterlacer(frame, run)  # noqa: B031  (it takes the rest of the run)
            else:
                yield frame


def _through_deinterlacer(first: av.VideoFrame, rest: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    graph = _filter_graph(first, ("bwdif", "mode=send_frame:deint=interlaced"))
    stamps: deque[tuple[int | None, int | None]] = deque()
    for frame in chain([first], rest, [None]):
        if frame is not None:
            stamps.append((frame.pts, frame.dts))
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while stamps:
                result = graph.vpull()
                result.pts, result.dts = stamps.popleft()
                yield result


class Converter:
    """Makes [h, w, 3] uint8 RGB arrays of the frames of one video, turned as its first frame says."""

    def __init__(self, first: av.VideoFrame) -> None:
        self.turn = Turn.of(first)
        self._reformatter = VideoReformatter()
        self._tone_mapper: tuple[object, Graph] | None = None

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        if frame.color_trc in _HDR:
            frame = self._tone_mapped(frame)
        return self.turn(self._reformatter.reformat(frame, format="rgb24").to_ndarray())

    def _tone_mapped(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._tone_mapper is None or self._tone_mapper[0] != _layout(frame):
            self._tone_mapper = _layout(frame), _filter_graph(frame, ("scale", _TONE_MAPPING), ("format", "rgb24"))
        graph = self._tone_mapper[1]
        graph.push(frame)
        return graph.vpull()


class Turn(NamedTuple):
    """What sets a frame upright: one of the eight ways to turn and mirror it."""

    transposed: bool = False
    across: int = 1  # -1 reverses each row, after any transposition
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Turn:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) is shown at (ax + cy, bx + dy)
        transposed = abs(b) > abs(a)
        return cls(transposed, *(-1 if value < 0 else 1 for value in ((c, b) if transposed else (a, d))))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if self != Turn():  # NumPy moves whole pixels twice as quickly as their bytes
            whole = pixels.view("V3")
            pixels = (whole.swapaxes(0, 1) if self.transposed else whole)[:: self.down, :: self.across]
        return np.ascontiguousarray(pixels).view(np.uint8)


def _layout(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


def _filter_graph(template: av.VideoFrame, *filters: tuple[str, str]) -> Graph:
    graph = Graph()
    source = graph.add_buffer(template, time_base=Fraction(1, 90_000))
    graph.link_nodes(source, *(graph.add(*each) for each in filters), graph.add("buffersink")).configure()
    return graph
