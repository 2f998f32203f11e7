"""Sinks for what a classifier gives."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from yolo_engine.files import PathLike
from yolo_engine.pipeline.driver import Write
from yolo_engine.writing import Kind, text_output

# A line of `detect` starts with the same key, so the second one must follow the path at once.
_LINES = Kind("JSON", rb'\A\s*\{\s*"source":\s*"(?:[^"\\]|\\.)*",\s*"classes"', is_json=True)


@contextmanager
def listing() -> Iterator[Write]:
    yield lambda result: print(result.found, flush=result.found.time is not None)


@contextmanager
def json_lines(path: PathLike, inputs: Iterable[PathLike], live: bool) -> Iterator[Write]:
    with text_output(path, _LINES, inputs, live=live) as write:
        yield lambda result: write(json.dumps(result.found.to_json(), allow_nan=False) + "\n")
