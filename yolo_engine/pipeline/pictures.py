"""Sinks that need the pixels: annotated pictures, annotated videos and crops. They work behind the network."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from yolo_engine.errors import InputError, notice
from yolo_engine.files import DISK_FULL, draft_beside
from yolo_engine.inference import Detections
from yolo_engine.inference.outputs import write_crops
from yolo_engine.inference.streaming import ErrorHandler
from yolo_engine.media.feeds import Feed
from yolo_engine.media.gallery import ANNOTATED, Gallery, may_replace, save_annotated
from yolo_engine.media.images import IMAGE_SUFFIXES
from yolo_engine.media.sources import VIDEO_SUFFIXES, Source, is_video
from yolo_engine.pipeline.driver import Write
from yolo_engine.pipeline.reading import Result
from yolo_engine.writing import check_output, numbered, publish, publish_partial

if TYPE_CHECKING:
    from yolo_engine.media.video import VideoReader

_BACKLOG = 4
_BACKLOG_PIXELS = 32_000_000  # that may wait to be drawn

type Draw = Callable[[Detections], Image]
DRAW: Draw = methodcaller("draw")


@contextmanager
def annotated(out: Path, sources: Sequence[Source], on_error: ErrorHandler, draw: Draw = DRAW) -> Iterator[Write]:
    """Save what `draw` makes of each result, in the folder `out` or, for a single source, as that .jpg or .mp4."""
    named = out.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not out.is_dir()
    if not named:  # chosen for all the sources at once, so that every process chooses the same
        gallery = Gallery(out, sources)
        places = {source: gallery.reserve(source, ".mp4" if is_video(source) else ".jpg") for source in sources}
    elif len(sources) > 1:
        raise InputError(f"{out} names one file, but there are {len(sources)} sources; give a folder")
    else:
        check_named(out, sources[0], (".mp4",) if is_video(sources[0]) else (".jpg", ".jpeg"))
        places = {sources[0]: out}
    saved: list[Path] = []
    video = None
    add: Write

    def save_picture(result: Result) -> None:
        with _costing_only_itself(result, on_error):
            saved.append(save_annotated(draw(result.found.clipped()), places[result.source], result.source, named))

    def write(result: Result) -> None:
        nonlocal video, add
        if result.video is not video:
            current.close()
            video, place = result.video, places[result.source]
            add = current.enter_context(recording(place, draw, named, saved.append)) if video else add_picture
        add(result)

    try:
        with _behind(save_picture, 2) as add_picture, ExitStack() as current:
            add = add_picture
            yield write
    finally:
        if saved:
            notice(f"saved {saved[0]}" if len(saved) == 1 else f"saved {len(saved)} files in {out}")


def check_named(out: Path, source: Source, suffixes: Sequence[str]) -> None:
    """Refuse a name that the user gave to the annotated copy of `source`, unless it fits and is free."""
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{out}: give a name that ends in {suffixes[0]}")
    check_output(out, ANNOTATED, [source] if isinstance(source, Path) else [])


@contextmanager
def recording(path: Path, draw: Draw, named: bool, on_saved: Callable[[Path], object] = id) -> Iterator[Write]:
    """Save the frames of one video. A copy that the user interrupts replaces no earlier one."""
    from yolo_engine.media.recording import record

    @contextmanager
    def destination(video: VideoReader) -> Iterator[Path]:
        with draft_beside(path) as draft:
            if video.endless:  # it is written in place, so that it survives a kill
                draft.touch()
                on_saved(place := publish(draft, numbered(path), replace=may_replace(path, video.source, named)))
                draft.unlink(missing_ok=True)
                yield place
                return
            try:
                yield draft
            except KeyboardInterrupt:
                if draft.exists():
                    on_saved(publish_partial(draft, path))
                raise
            on_saved(publish(draft, numbered(path), replace=may_replace(path, video.source, named)))

    @cache
    def recorder(video: VideoReader) -> Callable[[Image, float], None]:
        return stack.enter_context(record(stack.enter_context(destination(video)), video))

    def add(result: Result) -> None:
        recorder(result.video)(draw(result.found.clipped()), result.found.time)

    with ExitStack() as stack, _behind(add, 1) as write:
        yield write


@contextmanager
def crops(folder: Path, sources: Sequence[Source], on_error: ErrorHandler) -> Iterator[Write]:
    """Save each object as a picture. A file's crops replace all its earlier ones, and a feed's bear the run's time."""
    gallery, began, total = Gallery(folder, sources), time.strftime("_%Y%m%d-%H%M%S"), 0
    gallery.find_earlier_crops()

    def save(result: Result) -> None:
        nonlocal total
        with _costing_only_itself(result, on_error):
            total += write_crops(result.found, gallery, result.source, began * isinstance(result.source, Feed))

    try:
        with _behind(save, 1) as write:
            yield write
    finally:
        if total:
            notice(f"saved {total} crop(s) in {folder}")


@contextmanager
def _costing_only_itself(result: Result, on_error: ErrorHandler) -> Iterator[None]:
    """A picture that cannot be drawn or saved is skipped. A full disk would fail them all, so it ends the run."""
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        if getattr(error, "errno", None) in DISK_FULL:
            raise
        on_error(result.source, InputError(f"the picture of {result.source}: {error or 'out of memory'}"))


@contextmanager
def _behind(work: Write, threads: int) -> Iterator[Write]:
    """Yield a function that does `work` in other threads, a few images behind at most.

    All of it has ended, and its errors been raised, when the block is left.
    """
    pending: deque[Future[object]] = deque()

    def later(result: Result) -> None:
        pending.append(pool.submit(work, result))
        while len(pending) > min(_BACKLOG, _BACKLOG_PIXELS // (result.found.width * result.found.height)):
            pending.popleft().result()

    with ThreadPoolExecutor(threads, "yolo_engine-draw") as pool:
        try:
            yield later
        finally:
            for future in pending:
                future.result()
