"""The ops on the CPU: the C++ kernels, or their references if those are missing.

`dispatch.route` leads here, once the front end has checked everything but the arrays. Results come back in the kind,
and on the device, of the first input.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolo_engine.ops import arrays, backend, checks, reference
from yolo_engine.ops.types import Array, BoxBatch, Head, Rules, Size


def box_iou(a: Array, b: Array) -> Array:
    first, second = arrays.floats(a, b)
    checks.box_pairs(first, second)
    if not backend.native():
        return reference.box_iou(a, b)
    batch, n, m = first.shape[:-2], first.shape[-2], second.shape[-2]
    if batch != second.shape[:-2]:
        batch = np.broadcast_shapes(batch, second.shape[:-2])
        first, second = (np.broadcast_to(x, batch + x.shape[-2:]).copy() for x in (first, second))
    count = math.prod(batch)
    result = backend.cpu.box_iou(first.reshape(count, n, 4), second.reshape(count, m, 4), backend.threads)
    return arrays.like(result.reshape(*batch, n, m), a)


def nms(boxes: Array, scores: Array, idxs: Array | None, threshold: float, beta: float, limit: int) -> Array:
    native = backend.native()
    if native:  # at a hundred boxes, looking the arrays over in Python would cost as much as the job
        kept = backend.cpu.nms(boxes, scores, idxs, threshold, beta, limit, backend.threads)
        if kept is not None:
            return kept
    corners, values = arrays.floats(boxes, scores)
    classes = None if idxs is None else _class_ids(arrays.to_numpy(idxs))
    checks.scored_boxes(corners, values, classes)
    if not native:
        classes = np.zeros(len(values), np.int64) if classes is None else classes
        return reference.batched_nms(boxes, scores, classes, threshold, diou_beta=beta or None, max_detections=limit)
    return arrays.like(backend.cpu.nms(corners, values, classes, threshold, beta, limit, backend.threads), boxes)


def _class_ids(idxs: np.ndarray) -> np.ndarray:
    """Ids cut from a table of floats are told apart by their bits, since rounding could merge them."""
    if idxs.dtype.kind == "f":
        idxs = np.asarray(idxs.astype(np.float64) + 0.0).view(np.int64)
    return arrays.as_dtype(idxs, arrays.INT64)


def postprocess(
    outputs: Sequence[Array], heads: Sequence[Head], size: Size, image_sizes: Sequence[Size] | None, *rules: Any
) -> BoxBatch:
    """`rules` are the fields of `Rules`."""
    inputs, native = [arrays.to_numpy(raw) for raw in outputs], backend.native()
    for image_size in () if image_sizes is None else image_sizes:
        checks.size(image_size)
    rest: tuple[Any, ...] = [head.packed for head in heads], size, image_sizes, *rules, backend.threads
    # Looking the arrays over in Python costs as much as the job, so that is done only if the kernel declines them.
    parts = backend.cpu.postprocess(inputs, *rest) if native else None
    if parts is None:
        inputs = checks.head_inputs([arrays.as_dtype(raw, arrays.FLOAT32, "K") for raw in inputs], heads, image_sizes)
        if not native:
            options: dict[str, Any] = Rules(*rules)._asdict()
            options["diou_beta"], options["max_detections"] = options.pop("beta") or None, options.pop("limit")
            return reference.postprocess(outputs, heads, size, image_sizes, **options)
        parts = backend.cpu.postprocess(inputs, *rest)
        assert parts is not None
    return BoxBatch._make(parts if inputs[0] is outputs[0] else arrays.all_like(parts, outputs[0]))


def preprocess(images: Sequence[Array], size: Size, letterbox: bool, channels_last: bool) -> Array:
    pixels = [np.ascontiguousarray(arrays.to_numpy(image)) for image in images]
    checks.images(pixels)
    if not backend.native():
        return reference.preprocess(images, size, letterbox=letterbox, channels_last=channels_last)
    (width, height), channels = size, pixels[0].shape[2]
    if channels_last:
        out = np.empty((len(pixels), height, width, channels), np.float32).transpose(0, 3, 1, 2)
    else:
        out = np.empty((len(pixels), channels, height, width), np.float32)
    backend.cpu.preprocess(pixels, out, letterbox, backend.threads)
    return arrays.like(out, images[0])
