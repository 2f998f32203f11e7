"""Running the stream of results into sinks, until it ends or the user stops it."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing

from yolo_engine.distributed import Team
from yolo_engine.errors import InputError, notice
from yolo_engine.media.feeds import RECONNECT, Feed
from yolo_engine.media.sources import Source, is_video
from yolo_engine.pipeline.gathering import gather
from yolo_engine.pipeline.reading import Failure, Item, Result, Stream, results
from yolo_engine.signals import on_stop

type Write = Callable[[Result], object]
type Sink = AbstractContextManager[Write]
"""Entering it refuses whatever would lose something. It is left by KeyboardInterrupt if the user stops the run."""
type Step = Callable[[Iterator[Item]], Iterator[Item]]


class Skips:
    """Reports the sources that are skipped, and remembers them for the exit status. It serves as an `on_error`."""

    def __init__(self, remark: str = "") -> None:
        self._remark = remark
        self.sources: dict[object, InputError] = {}

    def __call__(self, source: object, error: InputError) -> None:
        if source not in self.sources:
            self.sources[source] = error
            notice(f"skipped {error}{self._remark}")

    def __len__(self) -> int:
        return len(self.sources)


def run(
    stream: Stream,
    sources: Sequence[Source],
    sinks: Sequence[Sink],
    skips: Skips,
    *,
    picture_sinks: Sequence[Sink] = (),
    steps: Sequence[Step] = (),
    team: Team = Team(),  # noqa: B008 (frozen)
    every_frame: bool = False,
    reconnect: float = RECONNECT,
) -> None:
    """Take the results of `sources` through `steps` and into the sinks. Those in `picture_sinks` get the pixels.

    Each process of `team` runs the steps and the picture sinks on its share, and the leader runs `sinks` on all.

    Ctrl-C ends the run between two frames, and then raises KeyboardInterrupt. SIGTERM does the same where a camera or
    stream is read, as that is how a service is stopped. Otherwise it abandons the unfinished files.
    """
    stop = threading.Event()

    def on_signal(number: int) -> None:
        if number == signal.SIGTERM and not is_live(sources):
            raise SystemExit(128 + number)
        if stop.is_set() and not any(map(is_video, sources)):  # impatience must not cost a recording
            raise KeyboardInterrupt
        stop.set()

    def drawn(items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Result):
                for write in drawers:
                    write(item)
            yield item
            if stop.is_set():
                break

    def gathered(items: Iterator[Item]) -> Iterator[Item]:
        yield from gather(items, sources, team)
        if team.total(stop.is_set()):
            raise KeyboardInterrupt

    own = results(stream, team.share(sources), bool(picture_sinks), every_frame, reconnect, stop)
    with on_stop(on_signal), ExitStack() as stack, closing(own):
        drawers = [stack.enter_context(sink) for sink in picture_sinks]
        items: Iterator[Item] = own
        for step in (*steps, drawn, gathered):
            items = step(items)
        consume(items, sinks if team.leads else (), skips, len(sources))


def consume(items: Iterable[Item], sinks: Sequence[Sink], skips: Skips, sources: int | None = None) -> None:
    """Give each result to every sink, and each failure to `skips`. If all the `sources` fail, the last raises."""
    with ExitStack() as stack:
        writers, answered = [stack.enter_context(sink) for sink in sinks], False
        for item in items:
            if not isinstance(item, Failure):
                answered = True
                for write in writers:
                    write(item)
            elif not answered and item.position + 1 == sources:
                raise item.error
            else:
                skips(item.source, item.error)


def is_live(sources: Iterable[Source]) -> bool:
    """Whether some of the results could not be made again."""
    return any(isinstance(source, Feed) for source in sources)
