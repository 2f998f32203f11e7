"""Telling when an object has crossed a line."""

import math
from collections import Counter
from collections.abc import Sequence

from yolo_engine.errors import InputError
from yolo_engine.inference.tracks import directions

_MARGIN = 0.1  # of a box's extent, by which its centre must pass the line; a parked car's box trembles less

type Line = tuple[float, ...]  # x1, y1, x2, y2


def checked_line(given: str | Sequence[float]) -> Line:
    try:
        line = tuple(map(float, given.split(",") if isinstance(given, str) else given))
    except TypeError, ValueError:
        line = ()
    if len(line) != 4 or not all(map(math.isfinite, line)) or line[:2] == line[2:]:
        raise InputError(f"a counting line is two different points, X1,Y1,X2,Y2, such as 0,200,640,200, not {given!r}")
    return line


def in_pixels(line: Line, width: int, height: int) -> Line:
    """A line whose numbers all lie from 0 to 1 is in fractions of the frame."""
    x1, y1, x2, y2 = line
    if all(0 <= value <= 1 for value in line):
        return x1 * width, y1 * height, x2 * width, y2 * height
    if max(x1, x2) <= 0 or max(y1, y2) <= 0 or min(x1, x2) >= width or min(y1, y2) >= height:
        raise InputError(f"the counting line {line_text(line)} lies outside the frames, which are {width} x {height}")
    return line


def line_text(line: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in line)


class Passage:
    """One object's way past one line. A crossing counts if the box's centre goes between the line's two ends."""

    def __init__(self, line: Line) -> None:
        self._directions = directions(line)
        x1, y1, x2, y2 = line
        self._origin, self._span = complex(x1, y1), complex(x2 - x1, y2 - y1)
        if (x1 > x2) if "up" in self._directions else (y1 < y2):  # so that the second direction is the positive one
            self._origin, self._span = self._origin + self._span, -self._span
        self._last: complex | None = None
        self._beyond = self._between_ends = False  # the side that it has settled on; how it last changed sides
        self.crossings = Counter[str]()

    def follow(self, box: Sequence[float]) -> None:
        left, top, right, bottom = box
        # The real part runs along the line from 0 to 1, and the imaginary part across it.
        place = (complex(left + right, top + bottom) / 2 - self._origin) / self._span
        last, self._last, beyond = self._last, place, place.imag > 0
        if last is None:
            self._beyond = beyond
            return
        if beyond != (last.imag > 0):
            self._between_ends = 0 <= last.real + (place.real - last.real) * last.imag / (last.imag - place.imag) <= 1
        extent = ((right - left) * abs(self._span.imag) + (bottom - top) * abs(self._span.real)) / abs(self._span) ** 2
        if beyond != self._beyond and abs(place.imag) > _MARGIN * extent:
            self._beyond = beyond
            if self._between_ends:
                self.crossings[self._directions[beyond]] += 1
