"""A network as ncnn's layers, and its two-part file format: lines of text, and the arrays that they use in order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

Dims = tuple[int, ...]
Setting = int | float | list[int] | list[float]

INPUT = "image"
FLOAT_MAX = float(np.finfo(np.float32).max)
NO_WINOGRAD: dict[int, Setting] = {31: 1 << 6}
_MAGIC = 7767517
_FLOAT32_TAG = bytes(4)  # before a kernel, which ncnn would also take in other types


class Unsupported(Exception):
    """The network does something that ncnn cannot do, or does differently."""


@dataclass(eq=False)
class Node:
    """One ncnn layer with one output. Settings go by number, as in ncnn's docs/developer-guide/operators.md."""

    kind: str
    inputs: list[Node]
    shape: Dims  # of one image, outermost axis first
    settings: dict[int, Setting] = field(default_factory=dict)
    kernel: np.ndarray | None = None
    arrays: list[np.ndarray] = field(default_factory=list)  # stored after the kernel
    layer: int = -1  # Darknet's, in which it was traced


def in_order(outputs: Sequence[Node]) -> list[Node]:
    """The nodes that `outputs` depend on, each after its inputs."""
    done: dict[Node, None] = {}
    stack = list(reversed(outputs))
    while stack:
        waiting = [node for node in stack[-1].inputs if node not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def count_readers(outputs: Sequence[Node]) -> Counter[Node]:
    """How many times each node's result is read, by other nodes or as an output."""
    return Counter([*outputs, *(source for node in in_order(outputs) for source in node.inputs)])


def write_graph(outputs: Sequence[Node], arrays: BinaryIO) -> tuple[str, list[str]]:
    """Write the arrays, and return the text and the outputs' names. ncnn gives each reader a blob of its own."""
    readers, blobs = count_readers(outputs), 0
    lines: list[list[object]] = []
    unread: dict[Node, list[str]] = {}
    for number, node in enumerate(in_order(outputs)):
        name = INPUT if node.kind == "Input" else f"{node.layer}.{number}"
        sources = [unread[source].pop() for source in node.inputs]
        lines.append([node.kind, name, len(sources), 1, *sources, name, *_settings(node)])
        unread[node] = [name]
        if readers[node] > 1:
            unread[node] = [f"{name}/{copy}" for copy in range(readers[node])]
            lines.append(["Split", f"{name}/", 1, readers[node], name, *unread[node]])
        blobs += len({name, *unread[node]})
        if node.kernel is not None:
            arrays.write(_FLOAT32_TAG)
        for array in node.arrays if node.kernel is None else (node.kernel, *node.arrays):
            arrays.write(np.ascontiguousarray(array, np.float32).data)
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    return f"{_MAGIC}\n{len(lines)} {blobs}\n{text}", [unread[node].pop() for node in outputs]


def _settings(node: Node) -> Iterator[str]:
    for key, value in node.settings.items():
        if isinstance(value, list):
            yield f"{-23300 - key}={','.join(map(_number, [len(value), *value]))}"
        else:
            yield f"{key}={_number(value)}"


def _number(value: int | float) -> str:
    """ncnn tells a float from an integer by its spelling."""
    return f"{value:.8e}" if isinstance(value, float) else str(int(value))
