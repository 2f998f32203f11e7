"""Layers that hold learned arrays."""

from dataclasses import dataclass, field

from yolo_engine.darknet.layers.base import IMAGE, Arrays, Layer, Shape, Site, describe_window, slide


def _statistics(channels: int) -> Arrays:
    return dict.fromkeys(("scale", "mean", "variance"), (channels,))


@dataclass(frozen=True, kw_only=True)
class Weighted(Layer):
    """A kernel, then batch norm or a bias, then an activation. With batch norm the stored bias is its beta."""

    kernel: tuple[int, ...]
    normalize: bool
    activation: str

    @property
    def arrays(self) -> Arrays:
        channels = self.shape.channels
        return {"bias": (channels,), **(_statistics(channels) if self.normalize else {}), "kernel": self.kernel}

    @property
    def fan_in(self) -> int:
        """Inputs behind each output."""
        raise NotImplementedError

    @property
    def flops(self) -> int:
        return 2 * self.fan_in * self.shape.size

    @property
    def detail(self) -> str:
        return f"bn {self.activation}" if self.normalize else self.activation


@dataclass(frozen=True, kw_only=True)
class Convolution(Weighted):
    """The kernel is [filters, channels / groups, size, size]."""

    size: int
    stride: tuple[int, int]  # down, across
    padding: int  # on each side, before dilation
    groups: int
    dilation: int
    blur: int  # the antialiasing key
    flipped: bool  # the file holds the kernel transposed
    shares: int | None  # the layer whose arrays it uses

    @property
    def arrays(self) -> Arrays:
        return super().arrays if self.shares is None else {}

    @property
    def fan_in(self) -> int:
        return self.kernel[1] * self.size**2

    @property
    def scratch(self) -> int:
        padded = self.input.grown(2 * self.padding + (self.dilation - 1) * (self.size - 1))
        unblurred = slide(self.input, self.size, (1, 1), 2 * self.padding)._replace(channels=self.shape.channels)
        return max(padded.size, unblurred.size if self.blur else 0)

    @property
    def detail(self) -> str:
        extras = [f"{key}={n}" for key, n in (("groups", self.groups), ("dilation", self.dilation)) if n > 1]
        extras += [] if self.shares is None else [f"shares={self.shares}"]
        return " ".join([describe_window(self.size, self.stride), *extras, super().detail])


def _padding(site: Site, size: int) -> int:
    """`pad` is a flag, and overrules `padding`."""
    padding = site.window("padding", 0, low=0)
    return size // 2 if site.section.flag("pad") else padding


def convolutional(site: Site) -> Convolution:
    section, channels = site.section, site.input.channels
    filters = section.integer("filters", 1, low=1)
    groups = section.integer("groups", 1, low=1)
    size = site.window("size", 1)
    stride = site.strides()
    padding = _padding(site, size)
    dilation = site.window("dilation", 1)
    blur = section.integer("antialiasing", 0, low=0, high=2)
    normalize = section.flag("batch_normalize") | section.flag("cbn")
    if channels % groups or filters % groups:
        raise section.error(
            f"groups={groups} must divide its {channels} input channels and {filters} filters", "groups"
        )
    if dilation > 1 and size > 1 and 2 * padding > size:  # Darknet's patches would not line up with its outputs
        raise section.error(f"padding must be at most {size // 2} with dilation, which multiplies it", "padding")
    kernel = (filters, channels // groups, size, size)
    return Convolution(
        **site.common(slide(site.input, size, stride, 2 * padding, blur)._replace(channels=filters)),
        kernel=kernel,
        normalize=normalize,
        activation=site.activation("logistic"),
        size=size,
        stride=stride,
        padding=padding,
        groups=groups,
        dilation=dilation if size > 1 else 1,
        blur=blur,
        flipped=section.flag("flipped"),
        shares=_owner(site, kernel, normalize) if "share_index" in section else None,
    )


def _owner(site: Site, kernel: tuple[int, ...], normalize: bool) -> int:
    owner = site.earlier[site.reference("share_index")]
    if not isinstance(owner, Convolution) or (owner.kernel, owner.normalize) != (kernel, normalize):
        problem = f"can share only a convolution with the same kernel shape and batch_normalize, unlike {owner}"
        raise site.section.error(problem, "share_index")
    return owner.index if owner.shares is None else owner.shares


@dataclass(frozen=True, kw_only=True)
class Deconvolution(Weighted):
    """The kernel is [channels, filters, size, size]."""

    size: int
    stride: int
    padding: int

    @property
    def fan_in(self) -> int:
        return self.input.channels * self.size**2

    @property
    def flops(self) -> int:
        return 2 * self.input.channels * self.scratch

    @property
    def scratch(self) -> int:
        return self.input.height * self.input.width * self.shape.channels * self.size**2

    @property
    def detail(self) -> str:
        return f"{self.size}x{self.size}*{self.stride} {super().detail}"


def deconvolutional(site: Site) -> Deconvolution:
    filters = site.section.integer("filters", 1, low=1)
    size = site.window("size", 1)
    stride = site.window("stride", 1)
    padding = _padding(site, size)
    height, width = ((side - 1) * stride + size - 2 * padding for side in site.input[1:])
    return Deconvolution(
        **site.common(Shape(filters, height, width)),
        kernel=(site.input.channels, filters, size, size),
        normalize=site.section.flag("batch_normalize"),
        activation=site.activation("logistic"),
        size=size,
        stride=stride,
        padding=padding,
    )


@dataclass(frozen=True, kw_only=True)
class Connected(Weighted):
    """The kernel is [outputs, inputs]."""

    @property
    def arrays(self) -> Arrays:
        return {"bias": self.kernel[:1], "kernel": self.kernel} | super().arrays  # here the kernel comes second

    @property
    def fan_in(self) -> int:
        return self.kernel[1]


def connected(site: Site) -> Connected:
    outputs = site.section.integer("output", 1, low=1)
    return Connected(
        **site.common(Shape(outputs, 1, 1)),
        kernel=(outputs, site.input.size),
        normalize=site.section.flag("batch_normalize"),
        activation=site.activation("logistic"),
    )


@dataclass(frozen=True, kw_only=True)
class Local(Weighted):
    """A convolution with its own kernel and bias at each position. The kernel is [positions, filters, patch]."""

    size: int
    stride: int
    padding: int

    @property
    def arrays(self) -> Arrays:
        return {"bias": tuple(self.shape), "kernel": self.kernel}

    @property
    def fan_in(self) -> int:
        return self.kernel[2]

    @property
    def detail(self) -> str:
        return f"{describe_window(self.size, (self.stride, self.stride))} {super().detail}"


def local(site: Site) -> Local:
    filters = site.section.integer("filters", 1, low=1)
    size = site.window("size", 1)
    stride = site.window("stride", 1)
    padding = site.window("pad", 0, low=0)  # here a count of pixels
    if padding and 2 * padding != size - 1:  # Darknet's patches would not line up with its outputs
        raise site.section.error("needs pad=0, or an odd size and pad=(size-1)/2", "pad")
    shape = slide(site.input, size, (stride, stride), 2 * padding)._replace(channels=filters)
    return Local(
        **site.common(shape),
        kernel=(shape.height * shape.width, filters, site.input.channels * size**2),
        normalize=False,
        activation=site.activation("logistic"),
        size=size,
        stride=stride,
        padding=padding,
    )


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    @property
    def arrays(self) -> Arrays:
        return {"bias": (self.shape.channels,), **_statistics(self.shape.channels)}


def batchnorm(site: Site) -> BatchNorm:
    return BatchNorm(**site.common(site.input))


@dataclass(frozen=True, kw_only=True)
class Implicit(Layer):
    """A learned constant. It reads the image only for the size of the batch."""

    mean: float = field(compare=False)  # of the initial values
    spread: float = field(compare=False)

    @property
    def arrays(self) -> Arrays:
        return {"values": self.shape[:2]}


def implicit(site: Site) -> Implicit:
    section = site.section
    shape = Shape(section.integer("filters", 128, low=1), section.integer("atoms", 1, low=1), 1)
    return Implicit(
        **site.common(shape, (IMAGE,)), mean=section.number("mean", 0), spread=section.number("std", 0.2, low=0)
    )
