"""The ops as `torch.ops.yolo_engine.*`, through which torch.compile and torch.export see them whole.

`dispatch.route` leads here only while they trace, so eager calls do not pay for torch's dispatcher. Importing this
module registers the operators, which a process must do before it loads an exported program that uses them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from yolo_engine.ops import checks, cpu, cuda, gpu
from yolo_engine.ops.trees import Tree
from yolo_engine.ops.types import KINDS, POINTS, BoxBatch, Head, Rules, Size

_KINDS: tuple[Any, ...] = tuple(KINDS)
_POINTS: tuple[Any, ...] = tuple(POINTS)
_TREE = 2
_LIBRARY = torch.library.Library("yolo_engine", "DEF")
_OPERATORS = torch.ops.yolo_engine


def _register(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # no result has a gradient
    torch.library.register_fake(f"yolo_engine::{name}", fake, lib=_LIBRARY)


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    return _OPERATORS.box_iou(a, b)


def _box_iou(a: Tensor, b: Tensor) -> Tensor:
    return (gpu.kernels_for(a) or cpu).box_iou(a, b)


_register("box_iou(Tensor a, Tensor b) -> Tensor", _box_iou, cuda.empty_iou)


def nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float, beta: float, limit: int) -> Tensor:
    return _OPERATORS.nms(boxes, scores, idxs, threshold, beta, limit)


def _nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float, beta: float, limit: int) -> Tensor:
    return (gpu.kernels_for(boxes) or cpu).nms(boxes, scores, idxs, threshold, beta, limit)


def _fake_nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, *_rules: Any) -> Tensor:
    checks.scored_boxes(boxes, scores, idxs)
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_register(
    "nms(Tensor boxes, Tensor scores, Tensor? idxs, float threshold, float beta, int limit) -> Tensor", _nms, _fake_nms
)


def postprocess(
    outputs: Sequence[Tensor], heads: Sequence[Head], size: Size, image_sizes: Sequence[Size] | None, *rules: Any
) -> BoxBatch:
    """`rules` are the fields of `Rules`."""
    sides = None if image_sizes is None else [side for width, height in image_sizes for side in (width, height)]
    return BoxBatch(*_OPERATORS.postprocess(list(outputs), *flatten_heads(heads), size, sides, *rules))


def flatten_heads(heads: Sequence[Head]) -> tuple[list[int], list[float]]:
    """An operator takes only lists of numbers: nine counts for each head, and its scale_x_y and anchors.

    Where the count for `softmax` is `_TREE`, its parents and its map follow the counts, and `hier` the anchors.
    """
    counts, lengths = [], []
    for head in heads:
        counts += [_KINDS.index(head.kind), _POINTS.index(head.point), len(head.anchors), head.classes, head.side]
        counts += [head.num, _TREE if head.tree else int(head.softmax), int(head.new_coords), int(head.sqrt)]
        lengths += [head.scale_x_y, *(length for anchor in head.anchors for length in anchor)]
        if head.tree:
            counts += [len(head.tree), *head.tree.parents, len(head.nodes), *head.nodes]
            lengths += [-1.0 if head.hier is None else head.hier]
    return counts, lengths


def _heads(counts: Sequence[int], lengths: Sequence[float]) -> list[Head]:
    heads, numbers, rest = [], iter(counts), iter(lengths)
    for kind in numbers:
        point, slots, classes, side, num, softmax, new_coords, sqrt = islice(numbers, 8)
        scale, anchors = next(rest), tuple((next(rest), next(rest)) for _ in range(slots))
        fields = classes, anchors, softmax == 1, scale, bool(new_coords), _POINTS[point], side, num, bool(sqrt)
        tree, nodes, hier = None, tuple[int, ...](), -1.0
        if softmax == _TREE:
            parents, nodes = (tuple(islice(numbers, next(numbers))) for _ in range(2))
            tree, hier = _tree(parents), next(rest)
        heads.append(Head(_KINDS[kind], *fields, tree, None if hier < 0 else hier, nodes))
    return heads


_tree = lru_cache(8)(Tree)  # which keeps its table from call to call


def _postprocess(
    outputs: list[Tensor], counts: list[int], lengths: list[float], size: Size, sides: list[int] | None, *options: Any
) -> tuple[Tensor, ...]:
    heads, image_sizes = _heads(counts, lengths), None if sides is None else _pairs(sides)
    if not gpu.kernels_for(outputs[0]):
        return tuple(cpu.postprocess(outputs, heads, size, image_sizes, *options))
    found = cuda.postprocess(outputs, heads, size, image_sizes, *options)
    # An operator's result must depend on its arguments alone, down to the padding.
    padding = torch.arange(found.scores.shape[1], device=found.counts.device) >= found.counts[:, None]
    found.boxes.masked_fill_(padding[..., None], 0)
    found.scores.masked_fill_(padding, 0)
    found.class_ids.masked_fill_(padding, 0)
    return tuple(found)


def _fake_postprocess(
    outputs: list[Tensor], counts: list[int], lengths: list[float], _size: Size, sides: list[int] | None, *options: Any
) -> tuple[Tensor, ...]:
    heads = _heads(counts, lengths)
    inputs = checks.head_inputs(outputs, heads, None if sides is None else _pairs(sides))
    if gpu.kernels_for(outputs[0]):
        return tuple(cuda.empty_boxes(inputs[0], cuda.capacity(inputs, heads, Rules(*options))))
    return tuple(cuda.empty_boxes(inputs[0], torch.library.get_ctx().new_dynamic_size()))


def _pairs(sides: Sequence[int]) -> list[Size]:
    return list(zip(sides[::2], sides[1::2], strict=True))


_register(
    "postprocess(Tensor[] outputs, int[] counts, float[] lengths, SymInt[] size, SymInt[]? sides, bool letterbox, "
    "float conf, float iou, float beta, bool agnostic, int limit, bool best_class, bool best_in_cell, bool clip) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _postprocess,
    _fake_postprocess,
)


def preprocess(images: Sequence[Tensor], size: Size, letterbox: bool, channels_last: bool) -> Tensor:
    return _OPERATORS.preprocess(list(images), size, letterbox, channels_last)


def _preprocess(images: list[Tensor], size: Size, letterbox: bool, channels_last: bool) -> Tensor:
    return (gpu.kernels_for(images[0]) or cpu).preprocess(images, size, letterbox, channels_last)


def _fake_preprocess(images: list[Tensor], size: Size, _letterbox: bool, channels_last: bool) -> Tensor:
    checks.images(images)
    return cuda.empty_batch(len(images), images[0].shape[2], size, channels_last, images[0].device)


_register(
    "preprocess(Tensor[] images, SymInt[] size, bool letterbox, bool channels_last) -> Tensor",
    _preprocess,
    _fake_preprocess,
)
