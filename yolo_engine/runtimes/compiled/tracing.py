"""Runs the torch modules once and writes down each operation as ncnn's, so that no layer's logic is written twice."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from yolo_engine.nn import Network
from yolo_engine.runtimes.compiled.graph import FLOAT_MAX, Dims, Node, Setting, Unsupported

# Functions of each value alone: ncnn's layer, and its settings from the function's further arguments.
_POINTWISE: dict[str, tuple[str, Callable[..., dict[int, Setting]]]] = {
    "leaky_relu": ("ReLU", lambda slope: {0: float(slope)}),
    "relu": ("ReLU", dict),
    "relu6": ("Clip", lambda inplace: {0: 0.0, 1: 6.0}),
    "hardtanh": ("Clip", lambda: {0: -1.0, 1: 1.0}),
    "clamp": ("Clip", lambda low, high: {0: float(low), 1: float(high)}),
    "sigmoid": ("Sigmoid", dict),
    "tanh": ("TanH", dict),
    "mish": ("Mish", lambda inplace: {}),
    "silu": ("Swish", lambda inplace: {}),
    "elu": ("ELU", lambda alpha=1, inplace=False: {0: float(alpha)}),
    "gelu": ("GELU", lambda approximate: {0: int(approximate == "tanh")}),
    "floor": ("UnaryOp", lambda: {0: 2}),
    "exp": ("UnaryOp", lambda: {0: 7}),
}
_ARITHMETIC = {"add": 0, "sub": 1, "mul": 2, "div": 3}
_REDUCTIONS = {"sum": 0, "mean": 3, "amax": 4}
_SAME_VALUES = {"reshape", "view", "flatten", "unflatten", "contiguous", "clone"}
# Permute's settings are positions in these lists, which name the source of each new axis from the innermost out.
_ORDERS = {
    2: "wh hw",
    3: "whc hwc wch cwh hcw chw",
    4: "whdc hwdc wdhc dwhc hdwc dhwc whcd hwcd wchd cwhd hcwd chwd "
    "wdch dwch wcdh cwdh dcwh cdwh hdcw dhcw hcdw chdw dchw cdhw",
}


def trace(network: Network, image: np.ndarray) -> tuple[list[Node], list[np.ndarray]]:
    """The nodes of a fused network's outputs, and their values on `image`, [1, C, H, W]. May raise `Unsupported`."""
    tracer, x = _Tracer(), torch.from_numpy(image)
    tracer.nodes[x] = Node("Input", [], image.shape[1:])
    for layer in network.layers:
        layer.register_forward_pre_hook(lambda layer, _: setattr(tracer, "layer", layer.spec.index))
    with torch.no_grad(), torch.autocast("cpu", enabled=False), tracer:
        outputs = network(x)
    return [tracer.node(output) for output in outputs], [output.detach().numpy() for output in outputs]


def _pair(value: int | Sequence[int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


def _window(size: Any, stride: Any, padding: Any, dilation: Any) -> dict[int, Setting]:
    """The settings that Convolution, Deconvolution and Unfold share."""
    settings: dict[int, Setting] = {}
    for key, value in enumerate((size, dilation, stride, padding), 1):
        settings[key + 10], settings[key] = _pair(value)
    return settings


class _Tracer(TorchFunctionMode):
    """A method `_name` writes down torch's `name`. It takes the result, then torch's own arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes = WeakIdKeyDictionary()  # of the tensors that depend on the image
        self.layer = -1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func == Tensor.is_cpu.__get__:  # type: ignore[attr-defined]
            return False  # so that layers pass over their shortcuts for eager torch
        result = func(*args, **kwargs)
        name, first = func.__name__.strip("_"), result[0] if isinstance(result, tuple) and result else result
        flat = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
        traced = any(isinstance(item, Tensor) and item in self.nodes for item in flat)
        if not traced or not isinstance(first, Tensor) or name in ("ones_like", "new_ones"):
            return result
        if name == "chunk":
            self._chunk(result, *args)
        else:
            self.nodes[result] = self._record(name, result, args, kwargs)
        return result

    def _record(self, name: str, y: Tensor, args: Any, kwargs: Any) -> Node:
        if name in _SAME_VALUES:
            return self.nodes[args[0]]
        if name in _POINTWISE:
            kind, settings = _POINTWISE[name]
            return self.emit(kind, [self.node(args[0])], y, settings(*args[1:], **kwargs))
        if name in _ARITHMETIC and y is not args[0]:
            return self._arithmetic(y, _ARITHMETIC[name], *args, **kwargs)
        if name in _REDUCTIONS:
            return self._reduce(y, _REDUCTIONS[name], *args, **kwargs)
        if method := getattr(self, f"_{name}", None):
            return method(y, *args, **kwargs)
        raise Unsupported(f"layer {self.layer} uses {name}")

    def emit(self, kind: str, inputs: list[Node], y: Tensor | Dims, settings: dict[int, Setting], **data: Any) -> Node:
        shape = tuple(y.shape[1:]) if isinstance(y, Tensor) else y
        return Node(kind, inputs, shape, settings, layer=self.layer, **data)

    def node(self, x: Tensor, shape: Dims | None = None) -> Node:
        """The values of `x` in `shape`, by default its own less the batch. Reshaping waits until it is needed."""
        shape = tuple(x.shape[1:]) if shape is None else shape
        if x in self.nodes and self.nodes[x].shape == shape:
            return self.nodes[x]
        sides: dict[int, Setting] = dict(zip((0, 1, 11, 2) if len(shape) == 4 else range(3), shape[::-1], strict=False))
        if x in self.nodes:
            return self.emit("Reshape", [self.nodes[x]], shape, sides)
        return self.emit("MemoryData", [], shape, sides, arrays=[x.detach().numpy()])

    def _weighted(self, kind: str, x: Node, y: Any, kernel: Tensor, bias: Any, settings: dict[int, Setting]) -> Node:
        settings |= {5: int(bias is not None), 6: kernel.numel()}
        return self.emit(kind, [x], y, settings, kernel=kernel.numpy(), arrays=[] if bias is None else [bias.numpy()])

    def _conv2d(
        self, y: Tensor, x: Tensor, kernel: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
    ) -> Node:
        settings = {0: len(kernel)} | _window(kernel.shape[2:], stride, padding, dilation)
        if groups == 1:
            return self._weighted("Convolution", self.node(x), y, kernel, bias, settings)
        return self._weighted("ConvolutionDepthWise", self.node(x), y, kernel, bias, settings | {7: groups})

    def _conv_transpose2d(self, y: Tensor, x: Tensor, kernel: Tensor, bias: Any, stride: Any, padding: Any) -> Node:
        settings = {0: y.shape[1]} | _window(kernel.shape[2:], stride, padding, 1)
        return self._weighted("Deconvolution", self.node(x), y, kernel.transpose(0, 1), bias, settings)

    def _linear(self, y: Tensor, x: Tensor, kernel: Tensor, bias: Tensor) -> Node:
        settings: dict[int, Setting] = {0: len(kernel), 1: 1, 2: kernel.numel()}
        return self.emit("InnerProduct", [self.node(x)], y, settings, kernel=kernel.numpy(), arrays=[bias.numpy()])

    def _bmm(self, y: Tensor, rows: Tensor, matrices: Tensor) -> Node:
        """One row for each stored matrix, as [local] has."""
        kernels, (count, _, length) = matrices.transpose(1, 2), rows.shape
        source, products = self.node(rows, (count, 1, length)), []
        for index, kernel in enumerate(kernels):
            row = self._crop(source, [index, 0, 0], (1, 1, length))
            flat = self.emit("Reshape", [row], (length,), {0: length})
            settings: dict[int, Setting] = {0: len(kernel), 2: kernel.numel()}
            products.append(self.emit("InnerProduct", [flat], (len(kernel),), settings, kernel=kernel.numpy()))
        return self.emit("Concat", products, (y.numel(),), {})

    def _unfold(self, y: Tensor, x: Tensor, size: Any, dilation: Any, padding: Any, stride: Any) -> Node:
        return self.emit("Unfold", [self.node(x)], y, _window(size, stride, padding, dilation))

    def _pool(self, y: Tensor, x: Tensor, size: Any, stride: Any, padding: Any, settings: dict[int, Setting]) -> Node:
        for key, value in enumerate((size, stride, padding), 1):
            settings[key + 10], settings[key] = _pair(value)
        return self.emit("Pooling", [self.node(x)], y, settings)

    def _max_pool2d(self, y: Tensor, x: Tensor, size: Any, stride: Any, padding: Any = 0, **rest: Any) -> Node:
        settings: dict[int, Setting] = {0: 0, 5: 1}
        if rest.get("ceil_mode"):  # for windows of 2 that step by 2
            settings |= {15: x.shape[2] % 2, 14: x.shape[3] % 2}
        return self._pool(y, x, size, stride, padding, settings)

    def _avg_pool2d(self, y: Tensor, x: Tensor, size: Any, stride: Any = None, padding: Any = 0) -> Node:
        return self._pool(y, x, size, stride or size, padding, {0: 1, 5: 1, 6: 1})

    def _pad(self, y: Tensor, x: Tensor, sides: Sequence[int], mode: str, value: float | None) -> Node:
        if min(sides) < 0:
            raise Unsupported(f"layer {self.layer} pads by a negative amount")
        settings: dict[int, Setting] = dict(zip((2, 3, 0, 1, 7, 8), sides, strict=False))
        return self.emit("Padding", [self.node(x)], y, settings | {5: max(float(value or 0), -FLOAT_MAX)})

    def _interpolate(self, y: Tensor, x: Tensor, scale_factor: float, **_: Any) -> Node:
        if math.log2(scale_factor).is_integer():  # else ncnn's float arithmetic may pick a neighbour
            return self.emit("Interp", [self.node(x)], y, {0: 1, 1: scale_factor, 2: scale_factor})
        (channels, height, width), times = x.shape[1:], int(scale_factor)
        shape = (channels * height, times, width, times)
        return self.emit("Tile", [self.node(x, (channels * height, 1, width, 1))], shape, {2: [1, times, 1, times]})

    def _cat(self, y: Tensor, parts: Sequence[Tensor], axis: int) -> Node:
        return self.emit("Concat", [self.node(part) for part in parts], y, {0: axis - 1})

    def _crop(self, x: Node, starts: list[int], shape: Dims) -> Node:
        ends = [start + side for start, side in zip(starts, shape, strict=True)]
        return x if shape == x.shape else self.emit("Crop", [x], shape, {9: starts, 10: ends, 11: [0, 1, 2]})

    def _chunk(self, parts: Sequence[Tensor], x: Tensor, count: int, axis: int) -> None:
        for index, part in enumerate(parts):
            starts = [index * parts[0].shape[axis] * (side == axis) for side in (1, 2, 3)]
            self.nodes[part] = self._crop(self.node(x), starts, tuple(part.shape[1:]))

    def _getitem(self, y: Tensor, x: Tensor, index: tuple[slice | None, ...]) -> Node:
        if y.numel() == x.numel():
            return self.nodes[x]
        parts = [part or slice(None) for part in (*index, None, None)[1:4]]
        steps = [part.step or 1 for part in parts]
        spans = tuple((side - 1) * step + 1 for side, step in zip(y.shape[1:], steps, strict=True))
        cropped = self._crop(self.node(x), [part.start or 0 for part in parts], spans)
        if steps == [1, 1, 1]:
            return cropped
        return self.emit("Pooling", [cropped], y, {1: 1, 12: steps[1], 2: steps[2], 5: 1})

    def _permute(self, y: Tensor, x: Tensor, *order: int) -> Node:
        """Axes that stay side by side move as one, which brings [reorg]'s six down to the four that ncnn has."""
        axes, runs = [axis for axis in range(x.ndim) if x.shape[axis] > 1], list[list[int]]()
        for axis in filter(axes.__contains__, order):
            if runs and axes.index(axis) == axes.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        if len(runs) < 2:
            return self.nodes[x]
        before, after = (tuple(math.prod(x.shape[a] for a in run) for run in each) for each in (sorted(runs), runs))
        letters = {2: "hw", 3: "chw", 4: "cdhw"}[len(runs)]
        spelling = "".join(letters[sorted(runs).index(run)] for run in reversed(runs))
        return self.emit("Permute", [self.node(x, before)], after, {0: _ORDERS[len(runs)].split().index(spelling)})

    def _arithmetic(self, y: Tensor, operation: int, x: Tensor, other: Tensor | float) -> Node:
        if not isinstance(other, Tensor):
            return self.emit("BinaryOp", [self.node(x)], y, {0: operation, 1: 1, 2: float(other)})
        sides = [self.node(each, (1, 1, 1, *each.shape)[1 - y.ndim :]) for each in (x, other)]
        return self.emit("BinaryOp", sides, y, {0: operation})

    def _reduce(self, y: Tensor, operation: int, x: Tensor, axes: Any, keepdim: bool = False) -> Node:
        if axes == (2, 3) and operation == _REDUCTIONS["mean"]:
            return self.emit("Pooling", [self.node(x)], (x.shape[1],), {0: 1, 4: 1})
        return self.emit("Reduction", [self.node(x)], y, {0: operation, 1: 0, 3: [axes - 1], 4: int(keepdim), 5: 1})

    def _softmax(self, y: Tensor, x: Tensor, axis: int) -> Node:
        return self.emit("Softmax", [self.node(x)], y, {0: axis - 1, 1: 1})
