"""How Ctrl-C and SIGTERM end `detect` and `detector demo`."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from yolo_engine.errors import notice
from yolo_engine.inference.job import Job
from yolo_engine.media.feeds import Feed
from yolo_engine.media.sources import Source, is_video
from yolo_engine.signals import on_stop


@contextmanager
def stopping_cleanly(job: Job, sources: Sequence[Source]) -> Iterator[None]:
    """Make Ctrl-C end the job between two frames, with exit status 130, and say what it saved.

    SIGTERM does the same where a camera or stream is read, as that is how a service is stopped. Otherwise it abandons
    the unfinished files, so that they replace nothing.
    """

    def handle(number: int) -> None:
        if number == signal.SIGTERM and not any(isinstance(source, Feed) for source in sources):
            raise SystemExit(128 + number)
        if job.stop.is_set() and not any(map(is_video, sources)):  # impatience must not cost a recording
            raise KeyboardInterrupt
        job.stop.set()

    try:
        with on_stop(handle):
            yield
    except KeyboardInterrupt, ConnectionError:
        if not job.stop.is_set():
            raise
    for what in job.saved():
        notice(f"saved {typer.format_filename(what)}")
    if job.stop.is_set():
        raise typer.Exit(130)
