"""The progress bars of `detect`."""

import sys
import time
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import typer

from yolo_engine.inference.job import Job
from yolo_engine.inference.shards import Outcome
from yolo_engine.media.sources import Source, is_video
from yolo_engine.progress import progress_bar


def with_progress(
    results: Iterable[tuple[Source, Outcome]], sources: Sequence[Source], job: Job
) -> Generator[tuple[Source, Outcome]]:
    """On a terminal, show a bar for the sources and one for the frames of a video, each with its speed."""
    if not sys.stderr.isatty() or (len(sources) == 1 and not is_video(sources[0])):  # Rich is slow to import
        yield from results
        return
    from rich.progress import MofNCompleteColumn, TextColumn

    with progress_bar(MofNCompleteColumn(), TextColumn("{task.fields[speed]}")) as bar:
        overall = bar.add_task("Detecting", total=len(sources), visible=len(sources) > 1, speed="")
        frames = bar.add_task("", visible=False, speed="")
        current, began, count = None, time.monotonic(), 0
        for source, outcome in results:
            if source is not current:
                bar.advance(overall, current is not None)
                if is_video(source) or (current is not None and is_video(current)):
                    bar.remove_task(frames)
                    name = typer.format_filename(source.name if isinstance(source, Path) else str(source))
                    frames = bar.add_task(name, total=job.frames, visible=is_video(source), speed="")
                    began, count = time.monotonic(), -1
                current = source
            count += 1
            rate = count / max(time.monotonic() - began, 1e-3)
            if is_video(source):
                bar.update(frames, advance=1, speed=f"{rate:.1f} frames/s")
            else:
                bar.update(overall, speed=f"{rate:.1f} images/s")
            yield source, outcome
