"""From Darknet's layers to the few kinds of step that the kernels compute. The modules in `nn` are the reference."""

import math
from collections.abc import Callable, Mapping, Reversible, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from yolo_engine.darknet import Architecture, HeadLayer, Layer, Shape
from yolo_engine.darknet.layers import fixed, joins, learned
from yolo_engine.darknet.layers.base import IMAGE, slide
from yolo_engine.ops import Tree
from yolo_engine.runtimes.base import Unsupported
from yolo_engine.runtimes.native import filters
from yolo_engine.runtimes.native.steps import (
    ACTIVATIONS,
    Buffer,
    Function,
    Kind,
    Plan,
    Processor,
    Step,
    Tensor,
    round_up,
)


def lower(architecture: Architecture, processor: Processor, outputs: Sequence[int]) -> Plan:
    """The steps that compute the layers numbered in `outputs`. Raises `Unsupported` for a layer that has no rule."""
    channels, height, width = architecture.input
    image = Tensor.of(Buffer(height, width, channels, channels))
    steps: list[Step] = []
    values = {IMAGE: image}
    for layer in architecture.layers[: max(outputs) + 1]:
        rule = _RULES.get(type(layer), _no_rule)
        values[layer.index] = rule(Builder(layer, processor, steps), layer, *(values[i] for i in layer.sources))
    _unnest_routes(dict.fromkeys(tensor.buffer for tensor in values.values()))
    return Plan(image, steps, [values[index] for index in outputs])


def _unnest_routes(buffers: Reversible[Buffer]) -> None:
    """Place each buffer directly in the outermost [route] around it. A route comes after its parts."""
    for buffer in reversed(buffers):
        if buffer.within:
            route, first = buffer.within
            buffer.within = route.root, route.first + first


class Builder:
    """Adds one layer's steps to a list."""

    def __init__(self, layer: Layer, processor: Processor, steps: list[Step]) -> None:
        self.layer, self.processor, self.steps = layer, processor, steps

    def new(self, shape: Shape) -> Tensor:
        stride = round_up(shape.channels, self.processor.lanes_for(shape.channels))
        return Tensor.of(Buffer(shape.height, shape.width, shape.channels, stride))

    def add(self, kind: Kind, source: Tensor, target: Tensor | Shape, **settings: Any) -> Tensor:
        target = self.new(target) if isinstance(target, Shape) else target
        self.steps.append(Step(kind, self.layer.index, source, target, **settings))
        return target

    def gather(self, source: Tensor, arrange: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """`arrange` moves the cells of a [C, H, W] array about, and may add some of -1, which become zeros."""
        cells = arrange(np.arange(math.prod(shape := _shape(source)), dtype=np.int32).reshape(shape))
        return self.add(Kind.gather, source, Shape(*cells.shape), table=cells.transpose(1, 2, 0).ravel())

    def flatten(self, source: Tensor) -> Tensor:
        """In Darknet's order, as the channels of one cell."""
        single = source.height == source.width == 1
        return source if single else self.gather(source, lambda cells: cells.reshape(-1, 1, 1))

    def activation(self, name: str) -> tuple[Function, float]:
        if name not in ACTIVATIONS:
            raise self.lacks(f"the activation {name}")
        return ACTIVATIONS[name]

    def lacks(self, what: str) -> Unsupported:
        return Unsupported(f"it lacks {what}, for {self.layer}")


def _shape(tensor: Tensor) -> Shape:
    return Shape(tensor.channels, tensor.height, tensor.width)


def _no_rule(build: Builder, layer: Layer, *_: Tensor) -> Tensor:
    raise build.lacks("this kind of layer")


def _convolution(build: Builder, layer: learned.Convolution, x: Tensor) -> Tensor:
    stride = (1, 1) if layer.blur else layer.stride
    out = build.new(slide(layer.input, layer.size, stride, 2 * layer.padding)._replace(channels=layer.shape.channels))
    settings = {
        "size": layer.size,
        "stride": stride,
        "padding": layer.padding * layer.dilation,
        "dilation": layer.dilation,
        "activation": build.activation(layer.activation),
        "owner": layer.index if layer.shares is None else layer.shares,
    }
    inputs, outputs = x.channels // layer.groups, out.channels // layer.groups  # of a group
    if inputs == outputs == 1:
        build.add(Kind.depthwise, x, out, filters=filters.stored, **settings)
    else:  # groups are joined, with zeros between their kernels, until they fill a panel of two vectors
        together = math.lcm(outputs, 2 * build.processor.lanes) // outputs
        for first in range(0, layer.groups, together):
            count = min(together, layer.groups - first)
            source, target = x.part(first * inputs, count * inputs), out.part(first * outputs, count * outputs)
            make = partial(filters.joined_groups, first=first * outputs, groups=count, size=outputs)
            build.add(Kind.gemm, source, target, filters=make, **settings)
    return _blur(build, out, layer.blur, layer.stride)


def _blur(build: Builder, x: Tensor, kind: int, stride: tuple[int, int]) -> Tensor:
    if kind == 0:
        return x
    taps = [0.25, 0.5, 0.25] if kind == 1 else [0.5, 0.5]
    make = partial(filters.constant, window=np.outer(taps, taps), channels=x.channels)
    window = {"size": len(taps), "stride": stride, "padding": len(taps) - 2}
    return build.add(Kind.depthwise, x, build.layer.shape, filters=make, **window)


def _connected(build: Builder, layer: learned.Connected, x: Tensor) -> Tensor:
    return _dense(build, layer, build.flatten(x))


def _local(build: Builder, layer: learned.Local, x: Tensor) -> Tensor:
    def patches(cells: np.ndarray) -> np.ndarray:
        padded = np.pad(cells, [(0, 0), *[(layer.padding,) * 2] * 2], constant_values=-1)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (layer.size,) * 2, (1, 2))
        return windows[:, :: layer.stride, :: layer.stride].transpose(0, 3, 4, 1, 2).reshape(-1, *layer.shape[1:])

    return _dense(build, layer, build.gather(x, patches))


def _dense(build: Builder, layer: learned.Weighted, x: Tensor) -> Tensor:
    activation = build.activation(layer.activation)
    return build.add(Kind.dense, x, layer.shape, activation=activation, owner=layer.index, filters=filters.stored)


def _batch_norm(build: Builder, layer: learned.BatchNorm, x: Tensor) -> Tensor:
    return build.add(Kind.depthwise, x, layer.shape, owner=layer.index, filters=filters.stored)


def _maxpool(build: Builder, layer: fixed.MaxPool, x: Tensor) -> Tensor:
    stride = (1, 1) if layer.blur else layer.stride
    shape = slide(layer.input, layer.size, stride, layer.padding)
    pooled = build.add(Kind.maxpool, x, shape, size=layer.size, stride=stride, padding=layer.padding // 2)
    return _blur(build, pooled, layer.blur, layer.stride)


def _global_average(build: Builder, layer: fixed.GlobalAverage, x: Tensor) -> Tensor:
    rows = build.add(Kind.mean, x, layer.input._replace(width=1))
    return build.add(Kind.mean, rows._replace(height=1, width=rows.height), layer.shape)


def _reorg(build: Builder, layer: fixed.Reorg, x: Tensor) -> Tensor:
    if layer.scrambled or layer.reverse or layer.stride > 2:
        blocks, order = layer.permutation(*layer.input)
        return build.gather(x, lambda cells: cells.reshape(blocks).transpose(order).reshape(layer.shape))
    out = build.new(layer.shape)  # whole pixels move together, which is far quicker
    for index, (top, left) in enumerate(product(range(layer.stride), repeat=2)):
        cells = x.cells(out.height, out.width, top, left, layer.stride)
        build.add(Kind.copy, cells, out.part(index * x.channels, x.channels))
    return out


def _upsample(build: Builder, layer: fixed.Upsample, x: Tensor) -> Tensor:
    if layer.stride > 0:
        return build.add(Kind.copy, x, layer.shape, repeat=layer.stride, alpha=layer.scale)
    side = -layer.stride
    make = partial(filters.constant, window=np.full((side, side), layer.scale), channels=x.channels)
    return build.add(Kind.depthwise, x, layer.shape, filters=make, size=side, stride=(side, side))


def _crop(build: Builder, layer: fixed.Crop, x: Tensor) -> Tensor:
    centre = x.cells(layer.height, layer.width, (x.height - layer.height) // 2, (x.width - layer.width) // 2)
    return build.add(Kind.copy, centre, layer.shape, alpha=1 + layer.adjust, beta=-layer.adjust)


def _softmax(build: Builder, layer: fixed.Softmax, x: Tensor) -> Tensor:
    if layer.tree:
        return _tree_softmax(build, layer, layer.tree, x)
    runs = build.gather(x, lambda cells: cells.reshape(layer.groups, 1, -1).transpose(2, 0, 1))  # a row for each
    shares = build.add(Kind.softmax, runs, _shape(runs), alpha=1 / layer.temperature)
    return build.gather(shares, lambda cells: cells.transpose(1, 2, 0).reshape(layer.shape))


def _tree_softmax(build: Builder, layer: fixed.Softmax, tree: Tree, x: Tensor) -> Tensor:
    """The groups of each size make one step, and their shares are then put back in the tree's order."""
    joined, order = build.new(Shape(len(tree), 1, 1)), list[int]()
    for size in np.unique(tree.sizes):
        nodes = tree.starts[tree.sizes == size, None] + np.arange(size)[:, None, None]  # [size, groups, 1]
        runs = build.gather(x, partial(np.take, indices=nodes))
        shares = build.flatten(build.add(Kind.softmax, runs, _shape(runs), alpha=1 / layer.temperature))
        build.add(Kind.copy, shares, joined.part(len(order), nodes.size))
        order += nodes.ravel().tolist()
    return build.gather(joined, partial(np.take, indices=np.argsort(order).reshape(layer.shape)))


def _activation(build: Builder, layer: fixed.Activation, x: Tensor) -> Tensor:
    return build.add(Kind.copy, x, layer.shape, activation=build.activation(layer.activation))


def _route(build: Builder, layer: joins.Route, *sources: Tensor) -> Tensor:
    parts = [x.part(layer.group_id * (share := x.channels // layer.groups), share) for x in sources]
    if len(parts) == 1:
        return parts[0]
    out, first, lanes = build.new(layer.shape), 0, build.processor.lanes
    for part in parts:
        last = first + part.channels == out.channels
        if part.whole and not part.buffer.within and first % lanes == 0 and (last or part.channels % lanes == 0):
            part.buffer.within = out.buffer, first  # so its producer writes it in place
        else:
            build.add(Kind.copy, part, out.part(first, part.channels))
        first += part.channels
    return out


def _shortcut(build: Builder, layer: joins.Shortcut, *sources: Tensor) -> Tensor:
    if layer.weights:
        sources = tuple(_weighted(build, layer, x, index) for index, x in enumerate(sources))
    (x, *others), activation = sources, build.activation(layer.activation)
    factors = {"alpha": layer.alpha, "beta": layer.beta}
    for other in others:
        if _shape(other) == layer.shape:
            x = build.add(Kind.add, x, layer.shape, other=other, **factors)
            continue
        # As pjreddie's shortcut_cpu: the first channels are paired, and every nth cell of the larger.
        channels, height, width = (min(sides) for sides in zip(layer.shape, _shape(other), strict=True))
        x = build.add(Kind.copy, x, layer.shape)
        ours, theirs = (one.part(0, channels).cells(height, width, step=one.width // width) for one in (x, other))
        build.add(Kind.add, ours, ours, other=theirs, **factors)
    if build.steps[-1].target == x:
        build.steps[-1].activation = activation
    elif layer.activation != "linear":
        x = build.add(Kind.copy, x, layer.shape, activation=activation)
    return x


def _weighted(build: Builder, layer: joins.Shortcut, x: Tensor, index: int) -> Tensor:
    x = x.part(0, min(x.channels, layer.shape.channels))
    make = partial(filters.shortcut_share, index=index, channels=x.channels, normalization=layer.normalization)
    return build.add(Kind.depthwise, x, _shape(x), owner=layer.index, filters=make)


def _product(build: Builder, layer: joins.Product, factor: Tensor, x: Tensor) -> Tensor:
    if factor.channels != x.channels:
        factor = build.gather(factor, lambda cells: cells.repeat(x.channels, 0))
    elif factor.height == factor.width == 1:
        factor = factor.cells(x.height, x.width, step=0)
    return build.add(Kind.multiply, x, layer.shape, other=factor, activation=build.activation(layer.activation))


def _same(build: Builder, layer: Layer, x: Tensor) -> Tensor:
    return x


_RULES: Mapping[type[Layer], Callable[..., Tensor]] = {
    learned.Convolution: _convolution,
    learned.Connected: _connected,
    learned.Local: _local,
    learned.BatchNorm: _batch_norm,
    fixed.MaxPool: _maxpool,
    fixed.GlobalAverage: _global_average,
    fixed.Reorg: _reorg,
    fixed.Upsample: _upsample,
    fixed.Crop: _crop,
    fixed.Softmax: _softmax,
    fixed.Activation: _activation,
    fixed.Dropout: _same,
    fixed.Identity: _same,
    joins.Route: _route,
    joins.Shortcut: _shortcut,
    joins.Product: _product,
    HeadLayer: _same,
}
