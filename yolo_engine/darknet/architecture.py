"""A whole cfg, checked and with its shapes inferred."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_engine.darknet.bundled import find_cfg
from yolo_engine.darknet.keys import ALIASES, REFUSED_KEYS, passive_keys
from yolo_engine.darknet.layers.base import IMAGE, Layer, Shape, SizeError
from yolo_engine.darknet.layers.heads import HeadLayer
from yolo_engine.darknet.layers.learned import Connected, Convolution
from yolo_engine.darknet.layers.table import nearest_sizes, read_layers, refuse_unsupported
from yolo_engine.darknet.options import Section, excerpt, parse_sections, suggestion
from yolo_engine.darknet.trees import read_map
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, read_text
from yolo_engine.ops.trees import Tree
from yolo_engine.ops.types import Head, Size

MAX_CFG_BYTES = 2**20
MAX_LAYERS = 10_000
MAX_SIDE = 16384
MAX_WEIGHTS_GIB = 4
MAX_OUTPUT_GIB = 4  # of the input or of one layer, for one image
MAX_OUTPUTS_GIB = 32  # of all layers together
_MAX_NOTICES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Architecture:
    """A network without its weights. Making one allocates nothing, and refuses whatever could not run."""

    net: Section
    input: Shape
    layers: tuple[Layer, ...]
    letterbox: bool

    @classmethod
    def from_cfg(cls, path_or_name: PathLike, size: Size | None = None) -> Architecture:
        """Read a cfg file or a bundled cfg. `size`, as (width, height), replaces the cfg's input size."""
        path = find_cfg(path_or_name)
        if path.stat().st_size > MAX_CFG_BYTES:
            raise InputError(f"{path}: not a Darknet cfg, which is a text file of at most {MAX_CFG_BYTES:,} bytes")
        return cls.from_text(read_text(path, errors="replace"), path, size)  # comments come in any encoding

    @classmethod
    def from_text(cls, text: str, path: PathLike = "<cfg>", size: Size | None = None) -> Architecture:
        """Read a cfg's text. `path` is for messages, and for finding the files beside it."""
        net, sections = _split(text, path)
        own = Shape(*(net.integer(key, low=1, high=MAX_SIDE) for key in ("channels", "height", "width")))
        letterbox = net.flag("letter_box")
        net.understood = True
        try:
            architecture = cls(net, own, _layers(sections, own), letterbox)
        except SizeError:
            if size is None:
                raise
            image = _at_size(own, *size)
            architecture = cls(net, image, _layers(sections, image), letterbox)
        finally:  # a misspelt key is often the cause of an error further on
            _notice_unknown_keys([net, *sections])
        _check_classes(architecture.head_layers)
        _notice_remarks(sections)
        return architecture if size is None else architecture.resized(*size)

    def resized(self, width: int, height: int) -> Architecture:
        """The same network at another input size. Raises `InputError` if the same weights could not run at it."""
        image = _at_size(self.input, width, height)
        if image == self.input:
            return self
        layers = _layers([layer.section for layer in self.layers], image)
        for old, new in zip(self.layers, layers, strict=True):
            if old.arrays != new.arrays:
                raise old.section.error(f"ties the input to {self.input.width} x {self.input.height}; keep that size")
        return replace(self, input=image, layers=layers)

    def with_tree_rule(self, hier: float | None, class_map: PathLike | None) -> Architecture:
        """The same detector, reading its class tree by pjreddie's descent or through a map file, if either is given."""
        if hier is None and class_map is None:
            return self
        if not self.tree or not all(head.tree for head in self.heads):
            raise InputError(f"hier and a map are for class trees, but {self.path} has a head with no line 'tree=...'")
        if hier is not None and class_map is not None:
            raise InputError("give either hier or a map: a map scores all of its classes, with no descent")
        if not 0 <= (hier or 0) <= 1:
            raise InputError(f"hier is a fraction from 0 to 1, not {hier}")
        nodes = () if class_map is None else read_map(class_map, self.tree)
        heads = {old.index: replace(old, head=replace(old.head, hier=hier, nodes=nodes)) for old in self.head_layers}
        return replace(self, layers=tuple(heads.get(layer.index, layer) for layer in self.layers))

    def same_network(self, other: Architecture) -> bool:
        """Whether the same weights give the same boxes in both, input size, fit, NMS and training keys aside."""
        return self.layers == other.layers and all(
            ours.arrays == theirs.arrays for ours, theirs in zip(self.layers, other.layers, strict=True)
        )

    def same_but_for_heads(self, other: Architecture) -> bool:
        """Whether they differ at most in what a refit changes: the heads, and the layers that give their classes."""
        feeders = (self.class_layer(layer)[0] for layer in self.head_layers)
        refitted = {layer.index for layer in (*self.head_layers, *feeders) if layer}
        return len(self.layers) == len(other.layers) and all(
            ours == theirs or ours.index in refitted for ours, theirs in zip(self.layers, other.layers, strict=True)
        )

    def class_layer(self, layer: HeadLayer) -> tuple[Layer | None, int]:
        """The layer that computes a head's class values, if that is plain, and its channels for each class."""
        head, index = layer.head, layer.sources[0]
        feeder = None if index == IMAGE else self.layers[index]
        if not head.flat:
            return feeder if isinstance(feeder, Convolution) else None, head.slots
        if isinstance(feeder, Connected):
            return feeder, head.side**2
        # As in yolov1-nano: a convolution gives the classes of each cell, and is reordered into the first block.
        while feeder and feeder.index and feeder.section.name in ("route", "reorg3d"):
            feeder = self.layers[feeder.sources[0]]
        fits = isinstance(feeder, Convolution) and feeder.shape == (head.classes, head.side, head.side)
        return feeder if fits else None, 1

    @property
    def path(self) -> Path:
        return self.net.path

    @property
    def input_size(self) -> Size:
        """The input's width and height, as the ops take them."""
        return self.input.width, self.input.height

    @property
    def head_layers(self) -> tuple[HeadLayer, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, HeadLayer))

    @property
    def heads(self) -> tuple[Head, ...]:
        """How to decode each of the network's outputs. A classifier or backbone has none."""
        return tuple(layer.head for layer in self.head_layers)

    @property
    def classes(self) -> int:
        """The classes that it detects: 0 if it has no head."""
        return len(self.heads[-1].nodes) or self.heads[-1].classes if self.heads else 0

    @property
    def tree(self) -> Tree | None:
        """The class tree of its last [region] or [softmax] that has one."""
        trees = (
            layer.head.tree if isinstance(layer, HeadLayer) else getattr(layer, "tree", None) for layer in self.layers
        )
        return next(filter(None, reversed([*trees])), None)

    @property
    def class_scores(self) -> int:
        """The classes that a classifier scores: 0 for a detector, and for a backbone, which ends in a feature map."""
        shape = self.layers[-1].shape
        return 0 if self.heads or shape.size > shape.channels else shape.channels

    @property
    def diou_beta(self) -> float | None:
        """The exponent of DIoU-NMS, or None for plain NMS. As in Darknet, the last head decides."""
        return self.head_layers[-1].diou_beta if self.heads else None

    @property
    def payload_bytes(self) -> int:
        """The size of its weights file, less the header of 16 or 20 bytes."""
        return 4 * sum(layer.floats for layer in self.layers)

    def __repr__(self) -> str:
        return f"<Architecture {self.path}: {len(self.layers)} layers on {self.input}>"


def _split(text: str, path: PathLike) -> tuple[Section, list[Section]]:
    """The [net] section and those of the layers, under their full names."""
    sections = parse_sections(text, path)
    if not sections:
        raise InputError(f"{path}: not a Darknet cfg, as it is empty")
    for section in sections:
        section.name = ALIASES.get(section.name, section.name)
    net, *layers = sections
    if net.name != "net":
        raise net.error("comes first, but a Darknet cfg starts with [net]")
    if not layers:
        raise net.error("is followed by no layers")
    if len(layers) > MAX_LAYERS:
        raise layers[MAX_LAYERS].error(f"exceeds the limit of {MAX_LAYERS:,} layers")
    for section in layers:
        refuse_unsupported(section)
    return net, layers


def _at_size(image: Shape, width: int, height: int) -> Shape:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise InputError(f"an input of {width} x {height} is not possible; each side must be from 1 to {MAX_SIDE}")
    return Shape(image.channels, height, width)


def _layers(sections: Sequence[Section], image: Shape) -> tuple[Layer, ...]:
    try:
        return tuple(_within_limits(read_layers(sections, image)))
    except SizeError as error:
        sizes = " or ".join(f"{width} x {height}" for width, height in nearest_sizes(sections, image))
        advice = f"; an input of {image.width} x {image.height} does not suit this network: use {sizes}"
        raise SizeError(f"{error}{advice if sizes else ''}") from None


def _within_limits(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Stop at the first layer that exceeds a limit, before later ones multiply its size."""
    weights = outputs = 0.0
    for layer in layers:
        output = 4 * layer.shape.size / 2**30
        weights, outputs = weights + 4 * layer.floats / 2**30, outputs + output
        for what, gib, limit in (
            (f"reads {layer.input} values an image, which take", 4 * layer.input.size / 2**30, MAX_OUTPUT_GIB),
            ("brings the weights to", weights, MAX_WEIGHTS_GIB),
            (f"gives {layer.shape} values an image, which take", output, MAX_OUTPUT_GIB),
            ("needs, for one image, a working array of", 4 * layer.scratch / 2**30, MAX_OUTPUT_GIB),
            ("brings the outputs for one image to", outputs, MAX_OUTPUTS_GIB),
        ):
            if gib > limit:
                problem = f"{what} {gib:,.1f} GiB, over the limit of {limit} GiB"
                raise layer.section.error(f"{problem}; use fewer filters or a smaller input")
        yield layer


def _check_classes(heads: Sequence[HeadLayer]) -> None:
    for layer in heads:
        if layer.head.classes != heads[0].head.classes:
            problem = f"has {layer.head.classes} classes, but {heads[0]} has {heads[0].head.classes}"
            raise layer.section.error(f"{problem}; give every head the same", "classes")


def _notice_remarks(sections: Sequence[Section]) -> None:
    """One notice for each liberty that the readers took, at the first section that needed it."""
    first: dict[str, str] = {}
    for section in sections:
        for remark, key in section.remarks.items():
            first.setdefault(remark, section.describe(remark, key))
    for message in list(first.values())[:_MAX_NOTICES]:
        notice(message)


def _notice_unknown_keys(sections: Sequence[Section]) -> None:
    """One notice for each key that nothing reads, however many sections of a kind repeat it."""
    told: set[tuple[str, str]] = set()
    for section in filter(lambda section: section.understood, sections):
        known = section.asked | passive_keys(section.name)
        for key in section.options:
            if key not in known and key not in REFUSED_KEYS and (section.name, key) not in told:
                if len(told) == _MAX_NOTICES:
                    notice(f"{section.where(key)}: more unknown options follow")
                    return
                told.add((section.name, key))
                notice(section.describe(f"has no option {excerpt(key)}{suggestion(key, known)}", key))
