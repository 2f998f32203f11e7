"""From a cfg's sections to its layers, with every shape inferred."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

from yolo_engine.darknet.keys import REFUSED_KEYS, REFUSED_SECTIONS, TREE_KEYS
from yolo_engine.darknet.layers import fixed, heads, joins, learned
from yolo_engine.darknet.layers.base import IMAGE, Layer, Shape, Site
from yolo_engine.darknet.options import Section, suggestion
from yolo_engine.errors import InputError

READERS: dict[str, Callable[[Site], Layer]] = {
    "convolutional": learned.convolutional,
    "deconvolutional": learned.deconvolutional,
    "connected": learned.connected,
    "local": learned.local,
    "batchnorm": learned.batchnorm,
    "implicit": learned.implicit,
    "maxpool": fixed.maxpool,
    "local_avgpool": fixed.local_avgpool,
    "avgpool": fixed.avgpool,
    "reorg": fixed.reorg,
    "reorg3d": fixed.reorg,
    "upsample": fixed.upsample,
    "crop": fixed.crop,
    "dropout": fixed.dropout,
    "softmax": fixed.softmax,
    "activation": fixed.activation,
    "logistic": fixed.logistic,
    "cost": fixed.identity,
    "empty": fixed.identity,
    "route": joins.route,
    "shortcut": joins.shortcut,
    "sam": joins.sam,
    "scale_channels": joins.scale_channels,
    "detection": heads.detection,
    "region": heads.region,
    "yolo": heads.yolo,
    "Gaussian_yolo": heads.gaussian_yolo,
}

_PROBE = 2**8 * 3 * 5  # a side that any sensible product of strides divides
_TRIES = 4  # multiples of the stride to try in each direction


def refuse_unsupported(section: Section) -> None:
    """Raise unless everything in a layer's section that would change the result is implemented."""
    if section.name in REFUSED_SECTIONS:
        raise section.error(f"cannot be built: {REFUSED_SECTIONS[section.name]} are not supported")
    if section.name == "net":
        raise section.error("may come only once, at the top")
    if section.name not in READERS:
        raise section.error(f"is not a Darknet section{suggestion(section.name, READERS)}")
    for key, (value, _) in section.options.items():
        if key in REFUSED_KEYS and value != "0" and key not in TREE_KEYS.get(section.name, ()):
            raise section.error(f"sets {key}, but {REFUSED_KEYS[key]} are not supported", key)


def read_layers(sections: Iterable[Section], image: Shape) -> Iterator[Layer]:
    """Describe each layer in turn, for an input of the shape `image`."""
    layers: list[Layer] = []
    for section in sections:
        layer = READERS[section.name](Site(section, layers, image))
        section.understood = True
        for index in layer.sources:
            if index != IMAGE and isinstance(layers[index], heads.HeadLayer):
                raise section.error(f"reads the head at {layers[index]}; use a [route] to a layer before the head")
        layers.append(layer)
        yield layer


def nearest_sizes(sections: Sequence[Section], image: Shape) -> list[tuple[int, int]]:
    """The (width, height) just below and just above that of `image` at which the layers fit, where there are any."""

    def layers_at(width: int, height: int) -> tuple[Layer, ...]:
        try:
            described = read_layers(sections, Shape(image.channels, height, width))
            layers = tuple(takewhile(lambda layer: layer.shape.size < 2**63, described))
        except InputError:
            return ()
        return layers if len(layers) == len(sections) else ()

    grids = [layer.shape.width for layer in layers_at(_PROBE, _PROBE) if layer.shape.width > 1]
    if not grids:
        return []
    stride = max(1, round(_PROBE / min(grids)))
    sizes = []
    for sign in (-1, 1):
        width, height = (sign * -(-sign * side // stride) * stride for side in (image.width, image.height))
        tries = ((width + sign * n * stride, height + sign * n * stride) for n in range(_TRIES))
        if found := next((size for size in tries if min(size) > 0 and layers_at(*size)), None):
            sizes.append(found)
    return sizes
