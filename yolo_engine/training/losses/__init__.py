"""A loss for each kind of head. Their gradients are minus Darknet's deltas."""

import math
from typing import Any, Protocol

from torch import Tensor

from yolo_engine.darknet import HeadLayer, Section
from yolo_engine.ops.types import Size
from yolo_engine.training.losses.detection import DetectionLoss
from yolo_engine.training.losses.gaussian import GaussianLoss
from yolo_engine.training.losses.matching import PARTS, Parts, TrueBoxes
from yolo_engine.training.losses.overlap import KINDS
from yolo_engine.training.losses.region import RegionLoss
from yolo_engine.training.losses.yolo import YoloLoss

__all__ = ["PARTS", "Loss", "Parts", "TrueBoxes", "head_loss"]


class Loss(Protocol):
    def __call__(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> Parts:
        """Takes a head's raw input in float32, the batch's truths, the input's size, and the count of images seen."""

    def responsible(self, raw: Tensor, truths: TrueBoxes, size: Size, seen: int) -> tuple[Tensor, Tensor]:
        """The slots that answer for an object, as numbered by `matching.slot_numbers`, and the rows of their truths."""


def head_loss(layer: HeadLayer) -> Loss:
    """The loss that a head's section asks for."""
    layer.refuse_tree("training")
    if not all(map(all, layer.head.anchors)):
        raise layer.section.error("cannot be trained with an anchor that has no area", "anchors")
    return _LOSSES[layer.head.kind](layer)


def _detection(layer: HeadLayer) -> Loss:
    section = layer.section
    return DetectionLoss(layer.head, forced=section.flag("forced"), random=section.flag("random"), **_scales(section))


def _region(layer: HeadLayer) -> Loss:
    section = layer.section
    thresh = section.number("thresh", 0.5)
    return RegionLoss(layer.head, thresh=thresh, bias_match=section.flag("bias_match"), **_scales(section))


def _yolo(layer: HeadLayer) -> Loss:
    section, settings = layer.section, _yolo_settings(layer)
    if settings["objectness_smooth"] and settings["truth_thresh"] < 1:
        raise section.error("cannot train objectness_smooth with truth_thresh below 1; remove it", "objectness_smooth")
    return YoloLoss(layer.head, layer.anchors, layer.mask, focal_loss=section.flag("focal_loss"), **settings)


def _gaussian(layer: HeadLayer) -> Loss:
    section, head, settings = layer.section, layer.head, _yolo_settings(layer)
    if settings["objectness_smooth"]:
        raise section.error("cannot train objectness_smooth; remove it", "objectness_smooth")
    if head.point != "center":
        raise section.error(f"cannot train yolo_point={head.point}; use center", "yolo_point")
    return GaussianLoss(head, layer.anchors, layer.mask, uc_normalizer=section.number("uc_normalizer", 1), **settings)


_LOSSES = {"detection": _detection, "region": _region, "yolo": _yolo, "gaussian": _gaussian}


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
