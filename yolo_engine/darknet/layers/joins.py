"""Layers that read other layers than the one before them."""

from dataclasses import dataclass, field

from yolo_engine.darknet.layers.base import Arrays, Layer, Shape, Site


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    """Block `group_id` of `groups` from each source, joined along the channels."""

    groups: int
    group_id: int

    @property
    def detail(self) -> str:
        return f"part {self.group_id + 1} of {self.groups}" if self.groups > 1 else ""


def route(site: Site) -> Route:
    sources = site.sources("layers")
    groups = site.section.integer("groups", 1, low=1)
    group_id = site.section.integer("group_id", 0, low=0, high=groups - 1)
    layers = [site.earlier[index] for index in sources]
    for layer in layers:
        if layer.shape[1:] != layers[0].shape[1:]:
            both = " with ".join(f"layer {one.index} ({one.shape})" for one in (layers[0], layer))
            raise site.misfit(f"cannot join {both}, as their sizes differ", "layers")
        if layer.shape.channels % groups:
            raise site.section.error(
                f"groups={groups} must divide the {layer.shape.channels} channels of {layer}", "groups"
            )
    shape = layers[0].shape._replace(channels=sum(layer.shape.channels for layer in layers) // groups)
    return Route(**site.common(shape, sources), groups=groups, group_id=group_id)


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    """The previous output plus the others, wherever they overlap it."""

    activation: str
    alpha: float  # on the previous output
    beta: float  # on the others
    weights: tuple[int, ...]  # the shape of the learned weights, if any: [inputs] or [inputs, channels]
    normalization: str  # of those weights
    even: bool = field(compare=False)  # all inputs have one shape, at this input size

    @property
    def arrays(self) -> Arrays:
        return {"values": self.weights} if self.weights else {}

    @property
    def detail(self) -> str:
        return f"weighted {self.activation}" if self.weights else self.activation


def shortcut(site: Site) -> Shortcut:
    section, shape = site.section, site.input
    sources = (site.previous, *site.sources("from"))
    for other in map(site.shape_of, sources):
        ratios = [
            max(sides) // min(sides) * (1 if sides[0] >= sides[1] else -1) for sides in zip(shape, other, strict=True)
        ]
        if ratios[1] != ratios[2] and (abs(ratios[1]), abs(ratios[2])) != (1, 1):
            raise site.misfit(f"cannot add {other} to {shape}, as width and height differ by unequal factors", "from")
    kind = section.choice("weights_type", ("none", "per_feature", "per_layer", "per_channel"), "none")
    normalization = section.choice("weights_normalization", ("none", "relu", "avg_relu", "softmax"), "none")
    return Shortcut(
        **site.common(shape, sources),
        activation=site.activation("linear"),
        alpha=section.number("alpha", 1),
        beta=section.number("beta", 1),
        weights={"none": (), "per_channel": (len(sources), shape.channels)}.get(kind, (len(sources),)),
        normalization=normalization.removeprefix("avg_"),
        even=all(site.shape_of(index) == shape for index in sources),
    )


@dataclass(frozen=True, kw_only=True)
class Product(Layer):
    """[sam] and [scale_channels]: the previous output times another, whose shape the result takes."""

    activation: str

    @property
    def detail(self) -> str:
        return self.activation


def _product(site: Site, factor: Shape) -> Product:
    other = site.sources("from")[0]
    if site.input != factor:
        raise site.misfit(f"needs {factor} from the layer before it, to scale layer {other}, not {site.input}", "from")
    return Product(**site.common(site.shape_of(other), (site.previous, other)), activation=site.activation("linear"))


def sam(site: Site) -> Product:
    return _product(site, site.shape_of(site.reference("from")))


def scale_channels(site: Site) -> Product:
    channels, height, width = site.shape_of(site.reference("from"))
    return _product(site, Shape(1, height, width) if site.section.flag("scale_wh") else Shape(channels, 1, 1))
