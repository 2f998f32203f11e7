"""The ops on CUDA tensors: torch owns the memory and the stream, and the kernels get addresses.

`dispatch.route` leads here, once the front end has checked everything but the tensors.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_engine.errors import InputError
from yolo_engine.ops import backend, checks
from yolo_engine.ops.types import Array, BoxBatch, Head, Rules, Size

kernels = backend.cuda_module()

# These mirror Dtype, Image and Thresholds in csrc/cuda/kernels.h, and Size in csrc/common/resize.h.
DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, torch.float64: 3, torch.int64: 4}
IMAGE = struct.Struct("Q3q2i")  # address, strides, width, height
THRESHOLDS = struct.Struct("2f")  # conf, iou
SIZE = struct.Struct("2i")

_HEAD_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_BOX_DTYPES = (*_HEAD_DTYPES, torch.float64)


def probe(device: torch.device) -> None:
    """Raise RuntimeError unless the driver can load the kernels for this GPU."""
    with torch.cuda.device(device):
        kernels.probe()


def box_iou(a: Tensor, b: Array) -> Tensor:
    a, b = _real(a, a.device, _BOX_DTYPES), _real(b, a.device, _BOX_DTYPES)
    out = empty_iou(a, b)
    batch = out.shape[:-2]
    rows, columns = _one_batch_axis(a, batch), _one_batch_axis(b, batch)
    _run(a.device, kernels.box_iou, _view(rows), _view(columns), out.data_ptr())
    return out


def empty_iou(a: Tensor, b: Tensor) -> Tensor:
    """Room for the result of `box_iou`."""
    checks.box_pairs(a, b)
    batch = a.shape[:-2] if b.ndim == 2 else torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtype = torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32
    return a.new_empty((*batch, a.shape[-2], b.shape[-2]), dtype=dtype)


def nms(boxes: Tensor, scores: Array, idxs: Array | None, threshold: float, beta: float, limit: int) -> Tensor:
    device = boxes.device
    boxes, scores = _real(boxes, device, _BOX_DTYPES), _real(scores, device, _BOX_DTYPES)
    classes = None if idxs is None else _class_ids(_on(device, idxs))
    checks.scored_boxes(boxes, scores, classes)
    kept = boxes.new_empty(scores.shape, dtype=torch.int64)
    views = _view(boxes), _view(scores), None if classes is None else _view(classes)
    return kept[: _run(device, kernels.nms, *views, threshold, beta, limit, kept.data_ptr(), _workspace(device))]


def postprocess(
    outputs: Sequence[Tensor], heads: Sequence[Head], size: Size, image_sizes: Sequence[Size] | None, *options: Any
) -> BoxBatch:
    """`options` are the fields of `Rules`."""
    rules, inputs = Rules(*options), head_inputs(outputs, heads, image_sizes)
    sizes = SIZE.pack(*size) * inputs[0].shape[0] if image_sizes is None else pack_sizes(image_sizes)
    found = empty_boxes(inputs[0], capacity(inputs, heads, rules))
    postprocess_into(found, inputs, heads, size, sizes, rules)
    return found


def postprocess_into(
    found: BoxBatch,
    inputs: Sequence[Tensor],
    heads: Sequence[Head],
    size: Size,
    sizes: bytes | int,
    rules: Rules,
    thresholds: int = 0,
) -> None:
    """Fill `found`, which is contiguous. A count above its length means that only the best rows had room.

    `inputs` come from `head_inputs`, and `sizes` is a SIZE for each image, or their address on the device.
    `thresholds` may be the address of THRESHOLDS on the device, which then replace those of `rules`.
    """
    device = inputs[0].device
    packed = [head.packed_with(_table_address(head, device)) for head in heads]
    _run(
        device, kernels.postprocess, [_view(raw) for raw in inputs], packed, size, sizes,
        *rules, thresholds, [part.data_ptr() for part in found], found.scores.shape[1], _workspace(device),
    )  # fmt: skip


def _table_address(head: Head, device: torch.device) -> int:
    return _resident(head.tree_table, device).data_ptr() if head.tree_table else 0


@cache
def _resident(table: bytes, device: torch.device) -> Tensor:
    """Copied at its first use, which waits, and kept for good, since graphs hold its address."""
    return torch.frombuffer(bytearray(table), dtype=torch.uint8).to(device)


def head_inputs(outputs: Sequence[Tensor], heads: Sequence[Head], image_sizes: Sequence[Size] | None) -> list[Tensor]:
    """Each head's raw input as [B, C, H, W], all of one type that the kernels read."""
    first = outputs[0]
    alike = all(isinstance(raw, Tensor) and raw.dtype is first.dtype for raw in outputs)
    dtypes = (first.dtype,) if alike and first.dtype in _HEAD_DTYPES else ()
    return checks.head_inputs([_real(raw, first.device, dtypes) for raw in outputs], heads, image_sizes)


def capacity(inputs: Sequence[Tensor], heads: Sequence[Head], rules: Rules) -> int:
    """The most detections that an image can have."""
    total = 0
    for raw, head in zip(inputs, heads, strict=True):
        columns, rows = head.grid(raw.shape[3], raw.shape[2])
        total += columns * rows * head.slots * (1 if rules.best_class else head.candidates)
    return min(total, rules.limit)


def empty_boxes(like: Tensor, rows: int | torch.SymInt) -> BoxBatch:
    """Room for `rows` detections in each image of the batch `like`."""
    images = like.shape[0]
    return BoxBatch(
        like.new_empty((images, rows, 4), dtype=torch.float32),
        like.new_empty((images, rows), dtype=torch.float32),
        like.new_empty((images, rows), dtype=torch.int64),
        like.new_empty((images,), dtype=torch.int64),
    )


def pack_sizes(sizes: Sequence[Sequence[int]]) -> bytes:
    return b"".join([SIZE.pack(*size) for size in sizes])


def preprocess(images: Sequence[Array], size: Size, letterbox: bool, channels_last: bool) -> Tensor:
    device = images[0].device
    images = [_on(device, image) for image in images]
    checks.images(images)
    for image in images:
        checks.size((image.shape[1], image.shape[0]))
    out = empty_batch(len(images), images[0].shape[2], size, channels_last, device)
    records = [IMAGE.pack(image.data_ptr(), *image.stride(), image.shape[1], image.shape[0]) for image in images]
    preprocess_into(out, b"".join(records), letterbox)
    return out


def preprocess_into(out: Tensor, images: bytes | int, letterbox: bool) -> None:
    """`images` is an IMAGE for each entry of `out`, or their address on the device."""
    _run(out.device, kernels.preprocess, images, _view(out), letterbox)


def empty_batch(images: int, channels: int, size: Size, channels_last: bool, device: torch.device) -> Tensor:
    """Room for the result of `preprocess`."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty((images, channels, size[1], size[0]), dtype=torch.float32, device=device, memory_format=layout)


def _run(device: torch.device, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel on the device's current stream. Triton finds the stream this way too: it builds no object."""
    with torch.cuda.device(device.index):
        return kernel(*arguments, torch._C._cuda_getCurrentRawStream(device.index))


def _view(tensor: Tensor) -> tuple[int, int, Sequence[int], Sequence[int]]:
    """The caller must keep the tensor alive until the kernel is queued."""
    return tensor.data_ptr(), DTYPES[tensor.dtype], tensor.shape, tensor.stride()


def _workspace(device: torch.device) -> Callable[[int], Tensor]:
    return lambda size: torch.empty(size, dtype=torch.uint8, device=device)


def _real(values: Array, device: torch.device, dtypes: Sequence[torch.dtype]) -> Tensor:
    """A tensor on `device`, of one of `dtypes` or else float32."""
    tensor = _on(device, values)
    return tensor if tensor.dtype in dtypes else tensor.float()


def _on(device: torch.device, values: Array) -> Tensor:
    """Real numbers as a tensor on `device` whose memory holds just what it shows."""
    if not isinstance(values, Tensor):  # through NumPy, as on the CPU: torch would round a list to float32
        array = np.asarray(values)
        if array.dtype.kind not in "fiub":
            raise InputError(f"expected real numbers, got an array of {array.dtype}")
        values = torch.from_numpy(array.astype("f" if array.dtype.char == "g" else array.dtype.name, order="C"))
    if values.is_complex() or values.layout is not torch.strided:
        raise InputError(f"expected real numbers, densely stored, got a tensor of {values.dtype}, {values.layout}")
    return (values if values.device == device else values.to(device)).resolve_neg()


def _class_ids(idxs: Tensor) -> Tensor:
    """As on the CPU, floats are told apart by their bits."""
    return (idxs.detach().double() + 0.0).view(torch.int64) if idxs.is_floating_point() else idxs.long()


def _one_batch_axis(boxes: Tensor, batch: Sequence[int]) -> Tensor:
    if not batch:
        return boxes[None]
    return boxes.expand(*batch, -1, 4).reshape(math.prod(batch), boxes.shape[-2], 4)
