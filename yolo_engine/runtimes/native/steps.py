"""What a plan is made of: buffers, views of them, and the steps that read and write those."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

# Both are in the order of their twins in csrc/cpu/net/step.h.
Kind = IntEnum("Kind", "gemm stem winograd depthwise dense maxpool mean add multiply copy pad gather softmax", start=0)
Function = IntEnum("Function", "leaky logistic swish mish hard_mish relu6 hardtan tanh loggy elu selu gelu", start=0)

LINEAR = (Function.leaky, 1.0)
ACTIVATIONS: dict[str, tuple[Function, float]] = {function.name: (function, 0.0) for function in Function} | {
    name: (Function.leaky, slope)
    for name, slope in {"linear": 1.0, "leaky": 0.1, "revleaky": 0.1, "relie": 0.01, "relu": 0.0}.items()
}
"""By their names in a cfg, each with its slope below 0."""

LINE = 16
"""The floats in a cache line, to which buffers and arrays are aligned."""


class Processor(NamedTuple):
    """The instruction set that a plan is for."""

    lanes: int  # floats in a vector
    registers: int
    int8: bool  # it multiplies and adds bytes in one instruction

    def lanes_for(self, channels: int) -> int:
        """The narrowest vector that holds this many channels, or else the widest."""
        return min(self.lanes, 4 if channels <= 4 else 8 if channels <= 8 else self.lanes)


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return divide_up(count, size) * size


@dataclass(eq=False)
class Buffer:
    """Channels-last memory. Convolutions write whole vectors, so a pixel has room for its channels rounded up."""

    height: int
    width: int
    channels: int
    stride: int  # floats from one pixel to the next
    within: tuple[Buffer, int] | None = None  # the outermost [route] that holds it, and its first channel there

    @property
    def root(self) -> Buffer:
        return self.within[0] if self.within else self

    @property
    def first(self) -> int:
        """Its first channel in `root`."""
        return self.within[1] if self.within else 0


class Tensor(NamedTuple):
    """A view of a buffer."""

    buffer: Buffer
    channels: int
    height: int
    width: int
    first: int = 0  # channel
    top: int = 0
    left: int = 0
    step: int = 1  # between its cells, in the buffer's; 0 repeats one cell

    @classmethod
    def of(cls, buffer: Buffer) -> Self:
        return cls(buffer, buffer.channels, buffer.height, buffer.width)

    @property
    def whole(self) -> bool:
        return self == Tensor.of(self.buffer)

    def part(self, first: int, channels: int) -> Self:
        return self._replace(first=self.first + first, channels=channels)

    def cells(self, height: int, width: int, top: int = 0, left: int = 0, step: int = 1) -> Self:
        top, left = self.top + top * self.step, self.left + left * self.step
        return self._replace(height=height, width=width, top=top, left=left, step=step * self.step)

    def layout(self) -> tuple[int, int, int]:
        """In floats: its distance from the start of its root buffer, and from row to row and pixel to pixel."""
        root = self.buffer.root
        start = (self.top * root.width + self.left) * root.stride + self.buffer.first + self.first
        return start, self.step * root.width * root.stride, self.step * root.stride


class Filters(NamedTuple):
    """A step's weights. Its output is `gain` times the product with `kernel`, plus `bias`."""

    kernel: np.ndarray  # [filters, channels, size, size]
    gain: np.ndarray  # [filters]
    bias: np.ndarray  # [filters]


class Place(NamedTuple):
    """Where a root buffer lies: in the arena or, if it is a ring of rows, in each thread's scratch memory."""

    offset: int = 0
    ring: int = 0


_VIEW = struct.Struct("3q4i")
_SETTINGS = struct.Struct("6i3f8i2?3q")


def pack_view(tensor: Tensor | None, places: Mapping[Buffer, Place]) -> bytes:
    """The bytes of `struct View`."""
    if tensor is None:
        return bytes(_VIEW.size)
    (offset, ring), (start, *strides) = places.get(tensor.buffer.root, Place()), tensor.layout()
    return _VIEW.pack(offset + start, *strides, tensor.height, tensor.width, tensor.channels, ring)


@dataclass(eq=False, slots=True)
class Step:
    """One call of a kernel. `struct Step` in csrc/cpu/net/step.h explains the fields that it shares."""

    kind: Kind
    layer: int  # that it computes, or is a part of
    source: Tensor
    target: Tensor
    other: Tensor | None = None
    size: int = 1
    stride: tuple[int, int] = (1, 1)  # down, across
    padding: int = 0
    dilation: int = 1
    activation: tuple[Function, float] = LINEAR
    alpha: float = 1.0
    beta: float = 0.0
    repeat: int = 1
    lanes: int = 0
    vectors: int = 1
    block: int = 1
    least_block: int = 1
    tile: int = 0
    chunk: int = 0
    pooled: bool = False
    int8: bool = False
    weights: int = 0
    scale: int = 0
    bias: int = 0
    # Until the weights are loaded: how to make its own from the arrays of the layer `owner`, or a gather's table.
    owner: int | None = None
    filters: Callable[[Mapping[str, np.ndarray]], Filters] | None = None
    table: np.ndarray | None = None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.source,) if self.other is None else (self.source, self.other)

    @property
    def reach(self) -> int:
        """The rows that its window spans."""
        return (self.size - 1) * self.dilation + 1

    @property
    def points(self) -> int:
        """Of a Winograd tile, along one axis."""
        return (self.tile - 1) * self.stride[0] + 3

    @property
    def padded_filters(self) -> int:
        return round_up(self.target.channels, self.lanes * self.vectors)

    @property
    def weight_floats(self) -> int:
        pixels = self.target.height * self.target.width
        match self.kind:
            case Kind.gemm | Kind.stem | Kind.winograd:
                side = self.points if self.tile and not self.chunk else self.size
                return side**2 * self.source.channels * self.padded_filters
            case Kind.depthwise:
                return self.size**2 * self.padded_filters
            case Kind.dense:
                return pixels * self.target.channels * self.source.channels
            case Kind.gather:
                return pixels * self.target.channels
        return 0

    def packed(self, places: Mapping[Buffer, Place]) -> bytes:
        views = b"".join(pack_view(tensor, places) for tensor in (self.source, self.other, self.target))
        return views + _SETTINGS.pack(
            self.kind, self.size, *self.stride, self.padding, self.dilation, self.activation[1], self.alpha, self.beta,
            self.activation[0], self.repeat, self.lanes, self.vectors, self.block, self.least_block, self.tile,
            self.chunk, self.pooled, self.int8, self.weights, self.scale, self.bias,
        )  # fmt: skip

    def without_arrays(self) -> Self:
        return replace(self, filters=None, table=None)


@dataclass
class Plan:
    input: Tensor
    steps: list[Step]
    outputs: list[Tensor]

    def readers(self) -> dict[Buffer, list[Step | None]]:
        """For each root buffer, the steps that read any of it, and None if it is an output."""
        readers: dict[Buffer, list[Step | None]] = {}
        uses = [(tensor, step) for step in self.steps for tensor in step.inputs]
        for tensor, step in (*uses, *((tensor, None) for tensor in self.outputs)):
            readers.setdefault(tensor.buffer.root, []).append(step)
        return readers
