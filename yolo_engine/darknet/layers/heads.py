"""The layers that turn a network's numbers into boxes."""

from dataclasses import dataclass, field
from typing import Any

from yolo_engine.darknet.layers.base import IMAGE, Layer, Site
from yolo_engine.darknet.layers.learned import Connected, Weighted
from yolo_engine.darknet.options import Section
from yolo_engine.darknet.trees import section_tree
from yolo_engine.ops.types import MAX_SLOTS, Head, Size

MAX_ANCHORS = 1024


@dataclass(frozen=True, kw_only=True)
class HeadLayer(Layer):
    """A head. Its shape is that of its raw input, and its training keys are in `section`."""

    head: Head
    anchors: tuple[tuple[float, float], ...] = field(default=(), compare=False)  # all, before the mask
    mask: tuple[int, ...] = field(default=(), compare=False)  # which of them `head.anchors` are
    diou_beta: float | None = field(default=None, compare=False)  # None for plain NMS

    @property
    def grid(self) -> Size:
        """Its columns and rows of cells."""
        return self.head.grid(self.shape.width, self.shape.height)

    @property
    def detail(self) -> str:
        head = self.head
        if head.flat:  # the paper's S x S x (B * 5 + C)
            side, depth = head.side, 5 * head.slots + head.classes
            return f"{side} x {side} x ({head.slots}*5 + {head.classes}) = {side} x {side} x {depth}"
        return f"{head.slots} boxes a cell, {head.classes} classes{' in a tree' if head.tree else ''}"

    def refuse_tree(self, job: str) -> None:
        """Raise if it has a class tree or a map, for which `job` is not written."""
        for key in ("tree", "map"):
            if self.section.text(key, "0") != "0":
                raise self.section.error(f"sets {key}, but {job} is not supported for class trees (YOLO9000)", key)


def detection(site: Site) -> HeadLayer:
    section = site.section
    classes = section.integer("classes", 1, low=1)
    side = section.integer("side", 7, low=1)
    num = section.integer("num", 1, low=1, high=MAX_SLOTS)
    section.integer("coords", 4, low=4, high=4)
    needed = side**2 * (classes + 5 * num)
    _require(site, site.input.size, needed, f"{side} x {side} cells x ({classes} classes + 5 x {num} boxes)")
    head = Head("detection", classes, softmax=section.flag("softmax"), side=side, num=num, sqrt=section.flag("sqrt"))
    return HeadLayer(**site.common(site.input), head=head)


def region(site: Site) -> HeadLayer:
    section = site.section
    section.integer("coords", 4, low=4, high=4)
    mask = tuple(range(_num(section)))
    tree = section_tree(section, section.integer("classes", 20, low=1))
    return _anchored(site, mask, None, kind="region", softmax=section.flag("softmax") and not tree, tree=tree)


def yolo(site: Site) -> HeadLayer:
    return _masked(site, kind="yolo", new_coords=site.section.flag("new_coords"))


def gaussian_yolo(site: Site) -> HeadLayer:
    point = site.section.choice("yolo_point", ("center", "left_top", "right_bottom"), "center")
    return _masked(site, kind="gaussian", point=point)


def _masked(site: Site, **settings: Any) -> HeadLayer:
    section = site.section
    mask = section.integers("mask", range(_num(section)))
    nms = section.choice("nms_kind", ("default", "greedynms", "diounms", "cornersnms"), "default")
    # Despite its name, greedynms is DIoU-NMS with a fixed exponent (box_diou in AlexeyAB's box.c).
    beta = section.number("beta_nms", 0.6, low=1e-6 if nms == "diounms" else 0)
    diou_beta = {"greedynms": 0.6, "diounms": beta}.get(nms)
    return _anchored(site, mask, diou_beta, scale_x_y=section.number("scale_x_y", 1), **settings)


def _anchored(site: Site, mask: tuple[int, ...], diou_beta: float | None, **settings: Any) -> HeadLayer:
    classes = site.section.integer("classes", 20, low=1)
    anchors = _anchors(site.section, mask)
    if len(mask) > MAX_SLOTS:
        problem = f"predicts {len(mask)} boxes in a cell, over the limit of {MAX_SLOTS}"
        raise site.section.error(problem, _mask_key(site.section))
    head = Head(classes=classes, anchors=tuple(anchors[i] for i in mask), **settings)
    reason = f"{head.slots} anchors x ({head.box_values + 1} + {classes} classes)"
    _require(site, site.input.channels, head.channels, reason)
    return HeadLayer(**site.common(site.input), head=head, anchors=anchors, mask=mask, diou_beta=diou_beta)


def _num(section: Section) -> int:
    return section.integer("num", 1, low=1, high=MAX_ANCHORS)


def _mask_key(section: Section) -> str:
    """The key that chooses a head's anchors."""
    return "mask" if "mask" in section.options and section.name != "region" else "num"


def _anchors(section: Section, mask: tuple[int, ...]) -> tuple[tuple[float, float], ...]:
    """The first `num` anchors, and more if the mask names more, where Darknet reads past its array."""
    if "anchors" not in section:  # Darknet makes each half a pixel or cell wide, which gives boxes of no use
        raise section.error("needs a line 'anchors=...', with the anchors that its weights were trained with")
    values = section.numbers("anchors")
    # With too few values, one may be missing from the middle, and then every later pair would be wrong.
    if min(values) < 0 or (len(values) % 2 and len(values) < 2 * _num(section)):
        raise section.error("anchors must be pairs of width and height, none negative", "anchors")
    if len(values) % 2:
        section.remarks[f"ignores {values[-1]:g}, the last value of anchors, which has no partner"] = "anchors"
    anchors = tuple(zip(values[::2], values[1::2], strict=False))
    for index in mask:
        if not 0 <= index < len(anchors):
            key = _mask_key(section)
            raise section.error(f"{key} asks for anchor {index}, but anchors lists only 0 to {len(anchors) - 1}", key)
    anchors = anchors[: max(_num(section), max(mask) + 1)]
    if not all(map(all, anchors)):
        section.remarks["lists an anchor with no area, which can find no object"] = "anchors"
    return anchors


def _require(site: Site, found: int, needed: int, reason: str) -> None:
    """Refuse a head whose input is the wrong size, at the line that has to change."""
    if found == needed:
        return
    head, feeder = site.section, None if site.previous == IMAGE else site.earlier[-1]
    if isinstance(feeder, Weighted) and found == feeder.shape.channels:
        key = "output" if isinstance(feeder, Connected) else "filters"
        problem = f"has {key}={found}, but the [{head.name}] on line {head.line} needs {needed}: {reason}"
        raise feeder.section.error(f"{problem}; set {key}={needed}", key)
    raise head.error(f"gets {found} values from the layer before it, but needs {needed}: {reason}")
