"""What every layer's description has in common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from yolo_engine.darknet.options import Section
from yolo_engine.errors import InputError

IMAGE = -1
"""In `Layer.sources`, the network's input."""

MAX_WINDOW = 1024
"""The largest size, stride, padding or dilation."""

ACTIVATIONS = (
    *("linear", "leaky", "logistic", "relu", "relu6", "mish", "swish", "ramp", "relie", "revleaky", "elu", "selu"),
    *("gelu", "hard_mish", "loggy", "tanh", "hardtan", "lhtan", "plse", "stair"),
    *("normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval"),
)

Arrays = dict[str, tuple[int, ...]]
"""The names and shapes of a layer's stored arrays, in file order."""


class SizeError(InputError):
    """Shapes that do not fit together, and might at another input size."""


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    def grown(self, cells: int) -> Shape:
        """With `cells` more rows and columns."""
        return Shape(self.channels, self.height + cells, self.width + cells)

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One layer as its cfg describes it. Layers are equal if they compute the same, whatever the input size."""

    index: int
    sources: tuple[int, ...]  # the layers that it reads, in order
    section: Section = field(compare=False, repr=False)
    input: Shape = field(compare=False)  # of the first source
    shape: Shape = field(compare=False)  # of the output

    @property
    def arrays(self) -> Arrays:
        return {}

    @property
    def floats(self) -> int:
        """Values that it takes in a weights file."""
        return sum(map(math.prod, self.arrays.values()))

    @property
    def parameters(self) -> int:
        """Values that training learns: all but batch norm's running statistics."""
        return sum(math.prod(shape) for name, shape in self.arrays.items() if name not in ("mean", "variance"))

    @property
    def flops(self) -> int:
        """Multiplications and additions with weights, for one image."""
        return 0

    @property
    def scratch(self) -> int:
        """Values in the largest array that it makes on the way to its output, for one image."""
        return 0

    @property
    def detail(self) -> str:
        """Its settings in a few words."""
        return ""

    def __str__(self) -> str:
        return f"layer {self.index} ([{self.section.name}], line {self.section.line})"


@dataclass(frozen=True)
class Site:
    """A section and the layers before it: all that is needed to describe the next layer."""

    section: Section
    earlier: Sequence[Layer]
    image: Shape

    @property
    def previous(self) -> int:
        return len(self.earlier) - 1

    @property
    def input(self) -> Shape:
        return self.shape_of(self.previous)

    def shape_of(self, index: int) -> Shape:
        return self.image if index == IMAGE else self.earlier[index].shape

    def reference(self, key: str, entry: int | None = None) -> int:
        """The index meant by the value of `key`, or by one entry of it. A negative one counts back from here."""
        entry, here = self.section.integer(key) if entry is None else entry, len(self.earlier)
        index = here + entry if entry < 0 else entry
        if not 0 <= index < here:
            raise self.section.error(f"{key} refers to layer {index}, which is not before this layer, {here}", key)
        return index

    def sources(self, key: str) -> tuple[int, ...]:
        """The layers whose outputs `key` lists. Darknet's dropout works in place, so it stands in for its input."""
        indices = (self.reference(key, entry) for entry in self.section.integers(key))
        return tuple(i + (i < self.previous and self.earlier[i + 1].section.name == "dropout") for i in indices)

    def activation(self, default: str) -> str:
        name = self.section.choice("activation", (*ACTIVATIONS, "silu"), default)
        if name != "silu":
            return name
        self.section.remarks["reads silu as swish, its other name; Darknet knows no silu, and uses relu"] = "activation"
        return "swish"

    def window(self, key: str, default: int, low: int = 1) -> int:
        """A size, stride, padding or dilation."""
        return self.section.integer(key, default, low=low, high=MAX_WINDOW)

    def strides(self) -> tuple[int, int]:
        """Down, then across."""
        stride = self.window("stride", 1)
        return self.window("stride_y", stride), self.window("stride_x", stride)

    def misfit(self, message: str, key: str | None = None) -> SizeError:
        return SizeError(self.section.describe(message, key))

    def common(self, shape: Shape, sources: tuple[int, ...] | None = None) -> dict[str, Any]:
        """The fields of `Layer`, for one that gives `shape` and by default reads the layer before it."""
        sources = (self.previous,) if sources is None else sources
        first = self.shape_of(sources[0])
        if min(shape) < 1:
            raise self.misfit(f"leaves nothing of its {first} input")
        return {"index": len(self.earlier), "sources": sources, "section": self.section, "input": first, "shape": shape}


def slide(shape: Shape, size: int, stride: tuple[int, int], padding: int, blur: int = 0) -> Shape:
    """The shape after a sliding window. `padding` is the sum of both sides.

    With antialiasing the window moves by 1, and a blur applies the stride: 3 x 3 and padded, or 2 x 2 if `blur` is 2.
    """
    shrink = size - padding + (blur == 2)
    return Shape(shape.channels, (shape.height - shrink) // stride[0] + 1, (shape.width - shrink) // stride[1] + 1)


def describe_window(size: int, stride: tuple[int, int]) -> str:
    down, across = stride
    step = "" if stride == (1, 1) else f"/{down}" if down == across else f"/{across}x{down}"
    return f"{size}x{size}{step}"
