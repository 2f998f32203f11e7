"""The kernels: pre-processing, decoding, IoU and NMS.

Each takes NumPy arrays or torch tensors of any strides, and answers in kind. Each has a plain twin with the same
signature in `ops.reference`. Importing this package does not import torch.
"""

from yolo_engine.ops import reference
from yolo_engine.ops.backend import cpu_kernels
from yolo_engine.ops.boxes import batched_nms, box_iou, nms
from yolo_engine.ops.heads import decode, postprocess
from yolo_engine.ops.images import augment, preprocess
from yolo_engine.ops.trees import Tree
from yolo_engine.ops.types import BoxBatch, Head

__all__ = [
    "BoxBatch",
    "Head",
    "Tree",
    "augment",
    "batched_nms",
    "box_iou",
    "cpu_kernels",
    "decode",
    "nms",
    "postprocess",
    "preprocess",
    "reference",
]
