"""A run over images and videos, with the outputs that need their pixels: annotated pictures, videos and crops."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from PIL import Image

from yolo_engine.errors import InputError, notice
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.outputs import write_crops
from yolo_engine.inference.shards import Outcome, outcomes
from yolo_engine.inference.tiling import AnyDetector
from yolo_engine.inference.video import frame_outcomes
from yolo_engine.media.gallery import Gallery, is_annotated, save_annotated
from yolo_engine.media.images import IMAGE_SUFFIXES
from yolo_engine.media.sources import VIDEO_SUFFIXES, Source, is_video

_BACKLOG_PIXELS = 32_000_000  # that may wait to be drawn
_BACKLOG = 4


class Job:
    """Detects in `sources`, or in one process's share of them.

    out          a folder for annotated pictures and videos or, for a single source, a .jpg or .mp4 file
    crops        a folder for the objects, cut out
    every_frame  let a live source fall behind rather than drop frames
    """

    def __init__(
        self, sources: Sequence[Source], out: Path | None = None, crops: Path | None = None, every_frame: bool = False
    ) -> None:
        self._places = _places(sources, out) if out else {}  # chosen first, so that every process chooses the same
        self._crops = Gallery(crops, sources) if crops else None
        self._every_frame = every_frame
        self.stop = threading.Event()  # once set, the outputs are closed and KeyboardInterrupt is raised
        self._out = out
        self._saved: list[Path] = []
        self._cropped = 0
        self.frames: int | None = None  # in the video that is open, if it says

    def run(self, detector: AnyDetector, sources: Sequence[Source], **options: Any) -> Iterator[Iterator[Outcome]]:
        """Yield the outcomes of each source, which must be used up before the next are asked for."""
        for videos, run in groupby(sources, is_video):
            if videos:
                yield from (self._video(detector, source, options) for source in run)
            else:
                yield from self._images(detector, cast(list[Path], list(run)), options)

    def saved(self) -> Iterator[str]:
        """What was saved, in words."""
        if self._saved:
            yield f"{self._saved[0]}" if len(self._saved) == 1 else f"{len(self._saved)} files in {self._out}"
        if self._crops:
            yield f"{self._cropped} crop(s) in {self._crops.folder}"

    def _images(self, detector: AnyDetector, paths: list[Path], options: dict[str, Any]) -> Iterator[Iterator[Outcome]]:
        results = outcomes(detector, paths, keep_images=bool(self._places or self._crops), **options)
        with _behind(2) as later:
            for path in paths:
                outcome = next(results)
                if isinstance(outcome, Detections) and outcome.image is not None:
                    later(self._save_picture, outcome, path)
                yield iter([outcome])
                self._heed_stop()

    def _save_picture(self, found: Detections, path: Path) -> None:
        self._crop(found, path)
        if self._places:
            save_annotated(found.draw(), self._places[path], path)
            self._saved.append(self._places[path])

    def _video(self, detector: AnyDetector, source: Source, options: dict[str, Any]) -> Iterator[Outcome]:
        from yolo_engine.media.recording import record
        from yolo_engine.media.video import VideoReader

        self._heed_stop()
        try:
            video = VideoReader(source, self._every_frame, self.stop)
        except InputError as error:
            yield error
            return
        self.frames = video.frames
        place, done, seen = self._places.get(source), 0, 0
        try:
            with video, record(place, video) if place else nullcontext() as add, _behind(1) as later:
                for outcome in frame_outcomes(detector, video, **options):
                    if isinstance(outcome, Detections):
                        later(self._save_frame, outcome, source, add)
                        done, seen = done + 1, outcome.frame + 1
                    yield outcome
                    if self.stop.is_set():
                        break
            self._heed_stop()
        finally:
            self.frames = None
            self._saved += [place] if place and done else []
            if done < seen:
                notice(f"{source}: dropped {seen - done} of {seen} frames to keep up; --every-frame drops none")

    def _save_frame(self, found: Detections, source: Source, add: Callable[[Image.Image, float], None] | None) -> None:
        self._crop(found, source)
        if add:
            add(found.draw(), found.time or 0)

    def _crop(self, found: Detections, source: Source) -> None:
        if self._crops:
            count = write_crops(found, self._crops, source)
            self._cropped += count

    def _heed_stop(self) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt


def _places(sources: Sequence[Source], out: Path) -> dict[Source, Path]:
    if out.suffix.lower() not in IMAGE_SUFFIXES | VIDEO_SUFFIXES or out.is_dir():
        gallery = Gallery(out, sources)
        return {source: gallery.reserve(source, ".mp4" if is_video(source) else ".jpg") for source in sources}
    source, *others = sources
    suffixes = (".mp4",) if is_video(source) else (".jpg", ".jpeg")
    if others:
        raise InputError(f"{out} names one file, but there are {len(sources)} sources; give a folder")
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{out}: give a folder, or a name that ends in {suffixes[0]}")
    if out.exists() and isinstance(source, Path) and out.samefile(source):
        raise InputError(f"{out} is also an input; choose another name for the output")
    if out.exists() and not is_annotated(out):
        raise InputError(f"{out} exists, and was not drawn by detect; choose another name or delete it")
    return {source: out}


@contextmanager
def _behind(threads: int) -> Iterator[Callable[..., None]]:
    """Yield `later(function, found, ...)`, which runs the call in a thread, a few images behind at most.

    All calls have ended, and their errors been raised, when the block is left.
    """
    pending: deque[tuple[Future[None], int]] = deque()

    def later(function: Callable[..., None], found: Detections, *others: object) -> None:
        pending.append((pool.submit(function, found, *others), found.width * found.height))
        while len(pending) > _BACKLOG or sum(pixels for _, pixels in pending) > _BACKLOG_PIXELS:
            pending.popleft()[0].result()

    with ThreadPoolExecutor(threads, thread_name_prefix="yolo_engine-draw") as pool:
        try:
            yield later
        finally:
            for future, _ in pending:
                future.result()
