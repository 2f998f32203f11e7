"""Layers with one input and nothing to learn."""

from dataclasses import dataclass, field

from yolo_engine.darknet.layers.base import MAX_WINDOW, Layer, Shape, Site, describe_window, slide
from yolo_engine.darknet.trees import section_tree
from yolo_engine.ops.trees import Tree


@dataclass(frozen=True, kw_only=True)
class Pool(Layer):
    size: int
    stride: tuple[int, int]  # down, across
    padding: int  # both sides together; the left and top take the smaller half
    blur: int = 0  # the antialiasing key

    @property
    def scratch(self) -> int:
        return self.input.grown(self.padding).size

    @property
    def detail(self) -> str:
        return describe_window(self.size, self.stride)


class MaxPool(Pool):
    """The greatest of each window."""


class AveragePool(Pool):
    """The mean of each window's cells that lie inside the image."""


class GlobalAverage(Layer):
    """The mean of each channel."""


@dataclass(frozen=True, kw_only=True)
class DepthPool(Layer):
    """Output channel g is the greatest of input channels g, g + channels, g + 2 channels and so on."""

    channels: int


def _pool(kind: type[Pool], site: Site, blur: int) -> Pool:
    stride = site.strides()
    size = site.window("size", site.window("stride", 1))
    padding = site.section.integer("padding", size - 1, low=0, high=2 * size - 2)  # more leaves windows empty
    shape = slide(site.input, size, stride, padding, blur)
    return kind(**site.common(shape), size=size, stride=stride, padding=padding, blur=blur)


def maxpool(site: Site) -> Layer:
    section = site.section
    pool = _pool(MaxPool, site, section.integer("antialiasing", 0, low=0, high=2))
    channels = section.integer("out_channels", 1, low=1)
    if not section.flag("maxpool_depth"):
        return pool
    if site.input.channels % channels or pool.blur:
        problem = f"needs out_channels that divide its {site.input.channels} input channels, and no antialiasing"
        raise section.error(problem, "maxpool_depth")
    return DepthPool(**site.common(site.input._replace(channels=channels)), channels=channels)


def local_avgpool(site: Site) -> Pool:
    return _pool(AveragePool, site, 0)


def avgpool(site: Site) -> GlobalAverage:
    return GlobalAverage(**site.common(Shape(site.input.channels, 1, 1)))


@dataclass(frozen=True, kw_only=True)
class Reorg(Layer):
    stride: int
    reverse: bool
    scrambled: bool  # YOLOv2's [reorg], as against [reorg3d]

    @property
    def detail(self) -> str:
        return f"{'*' if self.reverse else '/'}{self.stride}"

    def permutation(self, c: int, h: int, w: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The axes that an input of this shape is split into, and their order in the output.

        This is Darknet's reorg_cpu, which for [reorg] is handed the input's shape where it expects the output's.
        That mixes distant cells, unlike `pixel_unshuffle`, and YOLOv2's weights were trained on the mixture.
        """
        s = self.stride
        if self.reverse:
            return (s, s, c // s**2, h, w) if self.scrambled else (s, s, c // s**4, h * s, w * s), (2, 3, 0, 4, 1)
        return (c // s**2, h, s, w, s) if self.scrambled else (c, h // s, s, w // s, s), (2, 4, 0, 1, 3)


def reorg(site: Site) -> Reorg:
    stride = site.window("stride", 1)
    reverse = site.section.flag("reverse")
    scrambled = site.section.name == "reorg"
    channels, height, width = site.input
    divisor = stride ** (2 if scrambled else 4 if reverse else 0)
    if channels % divisor:
        raise site.section.error(f"needs a multiple of {divisor} input channels, not {channels}", "stride")
    if reverse:
        shape = Shape(channels // stride**2, height * stride, width * stride)
    elif height % stride or width % stride:
        raise site.misfit(f"cannot divide {width} x {height} cells by stride={stride}", "stride")
    else:
        shape = Shape(channels * stride**2, height // stride, width // stride)
    return Reorg(**site.common(shape), stride=stride, reverse=reverse, scrambled=scrambled)


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    stride: int  # a negative one sums blocks
    scale: float

    @property
    def detail(self) -> str:
        return f"*{self.stride}" if self.stride > 0 else f"/{-self.stride}"


def upsample(site: Site) -> Upsample:
    stride = site.window("stride", 2, low=-MAX_WINDOW)
    if stride == 0:
        raise site.section.error("stride must not be 0", "stride")
    if stride < 0 and (site.input.height % stride or site.input.width % stride):
        raise site.misfit(f"cannot divide its {site.input} input by {-stride}", "stride")
    height, width = (side * stride if stride > 0 else side // -stride for side in site.input[1:])
    shape = Shape(site.input.channels, height, width)
    return Upsample(**site.common(shape), stride=stride, scale=site.section.number("scale", 1))


@dataclass(frozen=True, kw_only=True)
class Crop(Layer):
    height: int
    width: int
    adjust: bool  # map 0..1 to -1..1


def crop(site: Site) -> Crop:
    height = site.section.integer("crop_height", 1, low=1)
    width = site.section.integer("crop_width", 1, low=1)
    if height > site.input.height or width > site.input.width:
        raise site.misfit(f"cannot cut {width} x {height} from its {site.input} input", "crop_width")
    shape = Shape(site.input.channels, height, width)
    return Crop(**site.common(shape), height=height, width=width, adjust=not site.section.flag("noadjust"))


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    probability: float = field(compare=False)

    @property
    def detail(self) -> str:
        return f"p={self.probability:g}"


def dropout(site: Site) -> Dropout:
    return Dropout(**site.common(site.input), probability=site.section.number("probability", 0.2, low=0, high=1))


@dataclass(frozen=True, kw_only=True)
class Softmax(Layer):
    groups: int
    temperature: float
    tree: Tree | None = None  # its groups count instead


def softmax(site: Site) -> Softmax:
    groups = site.section.integer("groups", 1, low=1)
    if site.input.size % groups:
        raise site.section.error(f"groups={groups} must divide its {site.input.size} inputs", "groups")
    if site.section.flag("spatial"):
        raise site.section.error("sets spatial, but a softmax for each cell is not supported", "spatial")
    temperature = site.section.number("temperature", 1, low=1e-6)
    tree = section_tree(site.section, site.input.size)
    if tree and groups > 1:
        raise site.section.error("has a tree, which gives the groups; set groups=1", "groups")
    return Softmax(**site.common(site.input), groups=groups, temperature=temperature, tree=tree)


@dataclass(frozen=True, kw_only=True)
class Activation(Layer):
    activation: str

    @property
    def detail(self) -> str:
        return self.activation


def activation(site: Site) -> Activation:
    return Activation(**site.common(site.input), activation=site.activation("linear"))


def logistic(site: Site) -> Activation:
    return Activation(**site.common(site.input), activation="logistic")


class Identity(Layer):
    """[empty], and [cost], which only a classifier's training reads."""


def identity(site: Site) -> Identity:
    return Identity(**site.common(site.input))
