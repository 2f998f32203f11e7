"""Argument checks, the same for every device. They read shapes only, never values."""

import math
from collections.abc import Sequence

from yolo_engine.errors import InputError
from yolo_engine.ops.types import MAX_CELLS, Array, Head, Size

NO_LIMIT = 2**31 - 1
MAX_SIDE = 2**24
MAX_CHANNELS = 1024


def box_pairs(a: Array, b: Array) -> None:
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != 4 or b.shape[-1] != 4:
        raise InputError(f"box_iou takes [..., N, 4] and [..., M, 4], got {list(a.shape)} and {list(b.shape)}")
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)):
        raise InputError(f"the leading axes of {list(a.shape)} and {list(b.shape)} do not broadcast")


def scored_boxes(boxes: Array, scores: Array, idxs: Array | None) -> None:
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise InputError(f"expected boxes [N, 4] and scores [N], got {list(boxes.shape)} and {list(scores.shape)}")
    if idxs is not None and idxs.shape != scores.shape:
        raise InputError(f"expected one class id for each of {len(scores)} boxes, got {list(idxs.shape)}")


def suppression(threshold: float, diou_beta: float | None, max_detections: int | None) -> tuple[float, int]:
    """Return the exponent and the cap as the kernels take them: 0 for plain IoU, and NO_LIMIT for no cap."""
    if threshold != threshold:
        raise InputError("the IoU threshold is NaN")
    if diou_beta is not None and not 1e-30 < diou_beta < 1e30:
        raise InputError(f"diou_beta must be above 0, and within float32's range, got {diou_beta}")
    if max_detections is not None and not (_whole(max_detections) and max_detections >= 0):
        raise InputError(f"max_detections is a whole number from 0 up, got {max_detections}")
    return diou_beta or 0.0, NO_LIMIT if max_detections is None else min(max_detections, NO_LIMIT)


def fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1, got {value}")


def size(value: Size) -> None:
    width, height = value if len(value) == 2 else (0, 0)
    if not (_whole(width) and _whole(height) and 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise InputError(f"a size is a width and a height of 1 to {MAX_SIDE:,} whole pixels, got {value}")


def _whole(value: object) -> bool:
    return isinstance(value, int) or hasattr(value, "__index__")


def head_inputs(outputs: Sequence[Array], heads: Sequence[Head], image_sizes: Sequence[Size] | None) -> list[Array]:
    """Return each head's raw input as [B, C, H, W]; that of [detection] is [B, C, 1, 1]."""
    if len(outputs) != len(heads) or not heads:
        raise InputError(f"expected one output for each head, at least one, got {len(outputs)} for {len(heads)}")
    for image_size in () if image_sizes is None else image_sizes:
        size(image_size)
    inputs: list[Array] = []
    for raw, head in zip(outputs, heads, strict=True):
        shape, _ = raw.shape, head.packed  # packing refuses an unsound head
        if head.flat and len(shape) > 1 and math.prod(shape[1:]) == head.channels:
            raw = raw.reshape(shape[0], head.channels, 1, 1)
        elif head.flat or len(shape) != 4 or shape[1] != head.channels:
            grid = "" if head.flat else ", H, W"
            raise InputError(f"head {len(inputs)} reads [B, {head.channels}{grid}], got {list(shape)}")
        elif not (0 < shape[2] <= MAX_CELLS and 0 < shape[3] <= MAX_CELLS):
            raise InputError(f"a grid has 1 to {MAX_CELLS:,} cells a side, but head {len(inputs)} got {list(shape)}")
        images = len(outputs[0] if image_sizes is None else image_sizes)
        if shape[0] != images:
            raise InputError(f"head {len(inputs)} has a batch of {shape[0]} for {images} images")
        inputs.append(raw)
    return inputs


def images(batch: Sequence[Array]) -> None:
    if len(batch) == 0:
        raise InputError("expected at least one image")
    for image in batch:
        if image.ndim != 3 or not str(image.dtype).endswith("uint8") or 0 in image.shape:
            raise InputError(f"an image is uint8 [height, width, channels], got {image.dtype} {list(image.shape)}")
        if image.shape[2] > MAX_CHANNELS:
            raise InputError(f"an image has at most {MAX_CHANNELS} channels, and they come last: {list(image.shape)}")
        if image.shape[2] != batch[0].shape[2]:
            raise InputError(f"the images of a batch have {batch[0].shape[2]} and {image.shape[2]} channels")
