"""A container's timestamps as times that keep rising."""

_JUMP = 10.0  # seconds; as in FFmpeg's own `dts_delta_threshold`


class Clock:
    """Follows timestamps, and runs on smoothly where they were reset, as where two recordings are joined."""

    def __init__(self, start: float, may_jump: bool) -> None:
        self._start = self._expected = start  # the time of the first frame, and of the next
        self._may_jump = may_jump  # whether a long step forward is a reset, and not a pause
        self._origin: float | None = None  # the timestamp that stands for time 0
        self._first_origin: float | None = None
        self._last: float | None = None

    def companion(self) -> Clock:
        """A clock for another stream of the same container, in step with this one."""
        clock = Clock(self._start, self._may_jump)
        clock._origin = self._first_origin
        return clock

    def time(self, stamp: float | None, duration: float) -> float:
        """The time of the next frame, which lasts `duration`. All are in seconds."""
        seconds = self._expected
        if stamp is not None:
            step = 0 if self._origin is None else stamp - self._origin - (seconds if self._last is None else self._last)
            set_back = step < (-_JUMP if self._last is None else -1)  # sound may begin before the picture
            if self._origin is None or set_back or (step > _JUMP and self._may_jump):
                self._origin = stamp - seconds
            if self._first_origin is None:
                self._first_origin = self._origin
            seconds = stamp - self._origin
        self._last = seconds if self._last is None else max(seconds, self._last + 1e-4)
        self._expected = self._last + duration
        return self._last
