"""Darknet's dialogue: one image from the command line, or else a prompt for each."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from yolo_engine import pipeline
from yolo_engine.errors import printable
from yolo_engine.pipeline import Result, Sink, Skips
from yolo_engine.pipeline.reading import Stream


def answer_each(
    stream: Stream, given: Sequence[str], sinks: Sequence[Sink], skips: Skips, keep_images: bool = False
) -> None:
    """Print each image's time, and give its result to `sinks` before the next is asked for."""
    began = 0.0

    def items() -> Iterator[pipeline.Item]:
        nonlocal began
        for path in given or _prompted_paths():
            began = time.perf_counter()
            yield from pipeline.image_results(stream, [path], keep_images=keep_images)

    def announce(result: Result) -> None:
        milliseconds = 1000 * (time.perf_counter() - began)
        print(f"{printable(result.found.source)}: Predicted in {milliseconds:f} milli-seconds.")

    pipeline.consume(items(), [nullcontext(announce), *sinks], skips, len(given))


def _prompted_paths() -> Iterator[str]:
    """One at a time, until the input ends. The prompt tells a script that the last answer is whole."""
    while True:
        print("Enter Image Path: ", end="", flush=True)
        if not (line := sys.stdin and sys.stdin.buffer.readline()):
            return print()
        if path := os.fsdecode(line).strip("\ufeff \t\r\n"):
            yield path
