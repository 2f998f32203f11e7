"""Plain twins of the kernels, with the same signatures: the judges in tests, and what runs when nothing is built.

They share no arithmetic with the kernels, but round in the same places, so results are equal and not merely close.
"""

from yolo_engine.ops.reference.boxes import batched_nms, box_iou, nms
from yolo_engine.ops.reference.heads import decode, postprocess
from yolo_engine.ops.reference.images import augment, preprocess

__all__ = ["augment", "batched_nms", "box_iou", "decode", "nms", "postprocess", "preprocess"]
