"""Bringing the items of several processes to the leader. They travel as lines of JSON, never as pickles."""

import heapq
import json
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from yolo_engine.distributed import Team
from yolo_engine.errors import InputError
from yolo_engine.inference import Classification, Detections
from yolo_engine.inference.tracks import Tracks
from yolo_engine.pipeline.reading import Failure, Item, Result

_RESULT_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (Classification, Detections, Tracks)}
"""Dataclasses of arrays and plain values."""


def gather(items: Iterable[Item], sources: Sequence[Any], team: Team) -> Iterator[Item]:
    """In the leader, the items of all `sources` as one process would give them, less their pixels. Elsewhere, none.

    Every process calls this with the `items` of `team.share(sources)`, and runs it to its end.
    """
    if team.size == 1:
        yield from items
        return
    with team.collect(_encoded(items, team)) as streams:
        yield from heapq.merge(*(_decoded(lines, sources) for lines in streams), key=attrgetter("position"))


def _encoded(items: Iterable[Item], team: Team) -> Iterator[bytes]:
    """A result holds only the fields that have changed, so the class names are sent once."""
    sent: dict[str, Any] = {}
    for item in items:
        message: dict[str, Any] = {"position": team.rank + item.position * team.size}
        if isinstance(item, Failure):
            message["error"] = str(item.error)
        else:
            fields = vars(item.found) | {"image": None}
            changed = {key: value for key, value in fields.items() if key not in sent or sent[key] is not value}
            message |= {"type": type(item.found).__name__, "fields": changed}
            sent = fields
        yield json.dumps(message, default=_packed).encode() + b"\n"


def _decoded(lines: Iterable[bytes], sources: Sequence[Any]) -> Iterator[Item]:
    fields: dict[str, Any] = {}
    for message in map(json.loads, lines):
        place = message["position"], sources[message["position"]]
        if "error" in message:
            yield Failure(*place, InputError(message["error"]))
        else:
            fields |= {key: _unpacked(value) for key, value in message["fields"].items()}
            yield Result(*place, _RESULT_TYPES[message["type"]](**fields | {"source": str(place[1])}))


def _packed(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": array.dtype.str, "shape": array.shape, "hex": array.tobytes().hex()}


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        return np.frombuffer(bytearray.fromhex(value["hex"]), value["dtype"]).reshape(value["shape"])
    return tuple(value) if isinstance(value, list) else value
