"""A loss for each kind of head. Their gradients are minus Darknet's deltas."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from yolo_engine.darknet import HeadLayer, Section
from yolo_engine.ops.types import Size
from yolo_engine.training.losses.detection import DetectionLoss
from yolo_engine.training.losses.gaussian import GaussianLoss
from yolo_engine.training.losses.matching import PARTS, Parts, Truths
from yolo_engine.training.losses.overlap import KINDS
from yolo_engine.training.losses.region import RegionLoss
from yolo_engine.training.losses.yolo import YoloLoss

__all__ = ["PARTS", "Loss", "Parts", "Truths", "head_loss"]

Loss = Callable[[Tensor, Truths, Size, int], Parts]
"""Takes a head's raw input in float32, the batch's truths, the input's size, and the count of images seen."""


def head_loss(layer: HeadLayer) -> Loss:
    """The loss that a head's section asks for."""
    section, head = layer.section, layer.head
    if head.kind == "detection":
        return DetectionLoss(head, forced=section.flag("forced"), random=section.flag("random"), **_scales(section))
    if head.anchors and min(map(min, head.anchors)) <= 0:
        raise section.error("cannot be trained with an anchor that has no area", "anchors")
    if head.kind == "region":
        thresh = section.number("thresh", 0.5)
        return RegionLoss(head, thresh=thresh, bias_match=section.flag("bias_match"), **_scales(section))
    settings = _yolo_settings(layer)
    if settings["objectness_smooth"] and (head.kind == "gaussian" or settings["truth_thresh"] < 1):
        problem = "cannot train objectness_smooth in a Gaussian head, or with truth_thresh below 1"
        raise section.error(f"{problem}; remove it", "objectness_smooth")
    if head.kind == "yolo":
        return YoloLoss(head, layer.anchors, layer.mask, focal_loss=section.flag("focal_loss"), **settings)
    if head.point != "center":
        raise section.error(f"cannot train yolo_point={head.point}; use center", "yolo_point")
    return GaussianLoss(head, layer.anchors, layer.mask, uc_normalizer=section.number("uc_normalizer", 1), **settings)


def _scales(section: Section) -> dict[str, Any]:
    keys = ("coord_scale", "object_scale", "noobject_scale", "class_scale")
    return {key: section.number(key, 1, low=0) for key in keys} | {"rescore": section.flag("rescore")}


def _yolo_settings(layer: HeadLayer) -> dict[str, Any]:
    section = layer.section
    counters = section.numbers("counters_per_class", ())
    if counters and len(counters) != layer.head.classes:
        problem = f"has {layer.head.classes} classes, but counters_per_class lists {len(counters)}"
        raise section.error(f"{problem}; give one for each", "counters_per_class")
    return {
        "ignore_thresh": section.number("ignore_thresh", 0.5),
        "truth_thresh": section.number("truth_thresh", 1),
        "iou_thresh": section.number("iou_thresh", 1),
        "iou_thresh_kind": section.choice("iou_thresh_kind", KINDS, "iou"),
        "iou_loss": section.choice("iou_loss", ("mse", *KINDS), "mse"),
        "iou_normalizer": section.number("iou_normalizer", 0.75, low=0),
        "obj_normalizer": section.number("obj_normalizer", 1, low=0),
        "cls_normalizer": section.number("cls_normalizer", 1, low=0),
        "delta_normalizer": section.number("delta_normalizer", 1, low=0),
        "max_delta": section.number("max_delta", math.inf, low=0),
        "label_smooth_eps": section.number("label_smooth_eps", 0, low=0, high=1),
        "objectness_smooth": section.flag("objectness_smooth"),
        "counters_per_class": counters,
    }
