"""Sinks that write text: the listing, JSON and the progress bars."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from yolo_engine.errors import notice, printable
from yolo_engine.files import PathLike
from yolo_engine.inference import outputs
from yolo_engine.media.sources import Source, is_video
from yolo_engine.pipeline.counting import line_text
from yolo_engine.pipeline.driver import Write
from yolo_engine.pipeline.reading import Result
from yolo_engine.progress import progress_bar
from yolo_engine.writing import Kind, json_kind, text_output

# A line of `detect` starts with the same key, so the second one must follow the path at once.
_CLASS_LINES = Kind("JSON", rb'\A\s*\{\s*"source":\s*"(?:[^"\\]|\\.)*",\s*"classes"', is_json=True)


@contextmanager
def listing() -> Iterator[Write]:
    """Print each image's objects, and those of each frame that has any."""

    def write(result: Result) -> None:
        if len(result.found) or result.found.time is None:
            print(result.found.clipped(), flush=result.found.time is not None)

    yield write


@contextmanager
def json_lines(path: PathLike, inputs: Iterable[PathLike], live: bool) -> Iterator[Write]:
    with text_output(path, json_kind("source", "frame", "detections"), inputs, live=live) as write:
        yield lambda result: write(json.dumps(result.found.clipped().to_json(), allow_nan=False) + "\n")


@contextmanager
def class_listing() -> Iterator[Write]:
    yield lambda result: print(result.found, flush=result.found.time is not None)


@contextmanager
def class_lines(path: PathLike, inputs: Iterable[PathLike], live: bool) -> Iterator[Write]:
    with text_output(path, _CLASS_LINES, inputs, live=live) as write:
        yield lambda result: write(json.dumps(result.found.to_json(), allow_nan=False) + "\n")


@contextmanager
def darknet_json(path: PathLike, inputs: Iterable[PathLike], live: bool = False) -> Iterator[Write]:
    """Darknet's result.json, whose boxes are not clipped."""
    with outputs.result_json(path, inputs, live=live) as add:
        yield lambda result: add(result.found)


@contextmanager
def crossings(say: Callable[[str], object]) -> Iterator[Write]:
    """At the end, say what crossed each line in each video."""
    latest: dict[int, list[str]] = {}

    def write(result: Result) -> None:
        if result.found.time is not None:
            latest[result.position] = [_crossed(result.source, **count) for count in result.found.counts]

    try:
        yield write
    finally:
        for line in chain(*latest.values()):
            say(printable(line))


def _crossed(source: Source, line: Sequence[float], **directions: dict[str, int]) -> str:
    parts = []
    for direction, by_name in directions.items():
        classes = ", ".join(f"{count} {name}" for name, count in Counter(by_name).most_common())
        parts.append(f"{sum(by_name.values())} {direction}" + (f" ({classes})" if classes else ""))
    return f"{source}: across {line_text(line)}: {', '.join(parts)}"


@contextmanager
def frame_rate() -> Iterator[Write]:
    """At the end, say how quickly the frames of videos went by."""
    began, frames = time.monotonic(), 0

    def write(result: Result) -> None:
        nonlocal frames
        frames += result.found.time is not None

    try:
        yield write
    finally:
        if frames and (seconds := time.monotonic() - began):
            notice(f"{frames} frames in {seconds:.1f} s, {frames / seconds:.1f} a second")


@contextmanager
def progress(sources: Sequence[Source], title: str = "Detecting") -> Iterator[Write]:
    """On a terminal, show a bar for the sources and one for the frames of a video, each with its speed."""
    if not sys.stderr.isatty() or (len(sources) == 1 and not is_video(sources[0])):  # Rich is slow to import
        yield lambda _: None
        return
    from rich.progress import MofNCompleteColumn, TextColumn

    with progress_bar(MofNCompleteColumn(), TextColumn("{task.fields[speed]}")) as bar:
        overall = bar.add_task(title, total=len(sources), visible=len(sources) > 1, speed="")
        frames = bar.add_task("", visible=False, speed="")
        video, began, count = None, time.monotonic(), 0

        def write(result: Result) -> None:
            nonlocal frames, video, began, count
            if (current := None if result.found.time is None else result.source) is not video:
                bar.remove_task(frames)
                name = printable(current.name if isinstance(current, Path) else str(current))
                total = result.video.frames if result.video else None
                frames = bar.add_task(name, total=total, visible=bool(current), speed="")
                video, began, count = current, time.monotonic(), -1
            count += 1
            speed = f"{count / max(time.monotonic() - began, 1e-3):.1f} {'frames' if video else 'images'}/s"
            bar.update(overall, completed=result.position + (not video), speed="" if video else speed)
            if video:
                bar.update(frames, advance=1, speed=speed)

        yield write
