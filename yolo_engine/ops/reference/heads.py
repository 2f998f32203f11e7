"""Decoding and post-processing, plainly: every box of every cell is decoded, and then filtered."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from yolo_engine.defaults import CONF, IOU
from yolo_engine.ops.arrays import all_like, to_numpy
from yolo_engine.ops.reference.boxes import batched_nms
from yolo_engine.ops.reference.images import fitted
from yolo_engine.ops.types import Array, BoxBatch, Head, Size

f32 = np.float32


class Grid(NamedTuple):
    """One head in one image."""

    centres: np.ndarray  # [A, H, W, 2], fractions of the input
    sizes: np.ndarray  # [A, H, W, 2], likewise
    raw_box: np.ndarray  # [A, H, W, 4 or 8]
    raw_objectness: np.ndarray  # [A, H, W]
    raw_classes: np.ndarray  # [A, H, W, C]
    objectness: np.ndarray  # [A, H, W]
    classes: np.ndarray  # [A, H, W, C], each class's probability if the box holds an object
    scores: np.ndarray  # [A, H, W, C]
    gated: bool = False  # objectness must exceed the threshold, as well as the score


@np.errstate(all="ignore")
def postprocess(
    outputs: Sequence[Array],
    heads: Sequence[Head],
    size: Size,
    image_sizes: Sequence[Size] | None = None,
    *,
    letterbox: bool = False,
    conf: float = CONF,
    iou: float = IOU,
    diou_beta: float | None = None,
    agnostic: bool = False,
    max_detections: int | None = None,
    best_class: bool = False,
    best_in_cell: bool = False,
    clip: bool = True,
) -> BoxBatch:
    """The twin of `ops.postprocess`."""
    found = []
    for index, image_size in enumerate([size] * len(outputs[0]) if image_sizes is None else image_sizes):
        zoom = np.array(size, f32) / np.array(fitted(image_size, size, letterbox), f32)
        to_pixels = np.tile(np.array(image_size, f32), 2)
        candidates = []
        for raw, head in zip(outputs, heads, strict=True):
            grid = read_grid(to_numpy(raw[index]), head, size)
            centres, halves = grid.centres * zoom - (zoom - 1) / 2, grid.sizes * zoom / 2
            corners = np.concatenate([centres - halves, centres + halves], -1)
            chosen = _choose(grid, head, f32(conf), best_class, best_in_cell)
            *slot, class_id = np.nonzero(chosen & np.isfinite(corners * to_pixels).all(-1, keepdims=True))
            candidates.append((corners[tuple(slot)], grid.scores[(*slot, class_id)], class_id))
        boxes, scores, class_ids = map(np.concatenate, zip(*candidates, strict=True))
        if iou < 1:
            groups = class_ids * (not agnostic)
            kept = batched_nms(boxes, scores, groups, float(f32(iou)), diou_beta=diou_beta)[:max_detections]
        else:
            kept = np.argsort(-scores, kind="stable")[:max_detections]
        found.append(((boxes.clip(0, 1) if clip else boxes)[kept] * to_pixels, scores[kept], class_ids[kept]))
    return BoxBatch._make(all_like(_pad(found), outputs[0]))


def decode(
    outputs: Sequence[Array],
    heads: Sequence[Head],
    size: Size,
    image_sizes: Sequence[Size] | None = None,
    *,
    letterbox: bool = False,
    conf: float = CONF,
    best_class: bool = False,
    best_in_cell: bool = False,
) -> BoxBatch:
    """The twin of `ops.decode`."""
    return postprocess(
        outputs, heads, size, image_sizes, letterbox=letterbox, conf=conf, iou=1.0, best_class=best_class,
        best_in_cell=best_in_cell, clip=False,
    )  # fmt: skip


@np.errstate(all="ignore")
def read_grid(raw: np.ndarray, head: Head, size: Size) -> Grid:
    """Every box of one head, from its raw input for one image."""
    return _READERS[head.kind](raw.astype(f32), head, size)


def _read_detection(values: np.ndarray, head: Head, size: Size) -> Grid:
    side, cells = head.side, head.side**2
    raw, confidences, boxes = np.split(values.ravel(), [cells * head.classes, cells * (head.classes + head.num)])
    raw = np.broadcast_to(raw.reshape(side, side, -1), (head.num, side, side, head.classes))  # shared in a cell
    confidences = confidences.reshape(side, side, head.num).transpose(2, 0, 1)
    boxes = boxes.reshape(side, side, head.num, 4).transpose(2, 0, 1, 3)
    centres = (_cells(side, side) + boxes[..., :2]) / f32(side)
    sizes = boxes[..., 2:] * boxes[..., 2:] if head.sqrt else boxes[..., 2:]
    classes = _softmax(raw) if head.softmax else raw
    return Grid(centres, sizes, boxes, confidences, raw, confidences, classes, confidences[..., None] * classes)


def _read_region(values: np.ndarray, head: Head, size: Size) -> Grid:
    box, raw_objectness, raw_classes = raw = _entries(values, head)
    centres, sizes = _place(_sigmoid(box[..., :2]), _exp(box[..., 2:]), head, 1, unit=values.shape[:0:-1])
    objectness = _sigmoid(raw_objectness)
    if head.tree:
        classes, scores = _read_tree(raw_classes, objectness, head.tree.parents, head)
        return Grid(centres, sizes, *raw, objectness, classes, scores, gated=True)
    classes = _softmax(raw_classes) if head.softmax else raw_classes
    return Grid(centres, sizes, *raw, objectness, classes, objectness[..., None] * classes)


def _read_yolo(values: np.ndarray, head: Head, size: Size) -> Grid:
    box, objectness, classes = raw = _entries(values, head)
    if head.new_coords:
        offsets, factors = box[..., :2], box[..., 2:] * box[..., 2:] * 4
    else:
        offsets, factors = _sigmoid(box[..., :2]), _exp(box[..., 2:])
        objectness, classes = _sigmoid(objectness), _sigmoid(classes)
    centres, sizes = _place(offsets, factors, head, head.scale_x_y, unit=size)
    return Grid(centres, sizes, *raw, objectness, classes, objectness[..., None] * classes, gated=True)


def _read_gaussian(values: np.ndarray, head: Head, size: Size) -> Grid:
    box, objectness, classes = raw = _entries(values, head)
    box, spread = box[..., 0::2], _sigmoid(box[..., 1::2])
    certainty = 1 - (spread[..., 0] + spread[..., 1] + spread[..., 2] + spread[..., 3]) / 4
    centres, sizes = _place(_sigmoid(box[..., :2]), _exp(box[..., 2:]), head, head.scale_x_y, unit=size)
    if head.point != "center":
        centres = centres + sizes / (2 if head.point == "left_top" else -2)
    objectness, classes = _sigmoid(objectness), _sigmoid(classes)
    scores = objectness[..., None] * classes * certainty[..., None]
    return Grid(centres, sizes, *raw, objectness, classes, scores, gated=True)


_READERS = {"detection": _read_detection, "region": _read_region, "yolo": _read_yolo, "gaussian": _read_gaussian}


def _read_tree(
    raw: np.ndarray, objectness: np.ndarray, parents: Sequence[int], head: Head
) -> tuple[np.ndarray, np.ndarray]:
    """Absolute probabilities and scores. Without a map, only the class that the tree's rule chooses has a score."""
    groups = [[*nodes] for _, nodes in groupby(range(len(parents)), parents.__getitem__)]
    absolute = np.empty(raw.shape)
    for nodes in groups:
        terms, parent = np.exp(raw[..., nodes].astype(float) - raw[..., nodes].max(-1)[..., None]), parents[nodes[0]]
        absolute[..., nodes] = terms / terms.sum(-1, keepdims=True) * (absolute[..., [parent]] if parent >= 0 else 1)
    if head.nodes:
        absolute = absolute[..., list(head.nodes)]
        return absolute, (objectness[..., None] * absolute).astype(f32)
    if head.hier is None:  # AlexeyAB: the last node above a half
        likely = absolute.astype(f32) > 0.5
        last = len(parents) - 1 - likely[..., ::-1].argmax(-1, keepdims=True)
        return absolute, np.where(likely & (np.arange(len(parents)) == last), absolute, 0).astype(f32)
    scores, children = np.zeros(raw.shape, f32), {parents[nodes[0]]: nodes for nodes in groups}
    for box in np.ndindex(objectness.shape):  # pjreddie: down from the roots, while the product stays above `hier`
        chosen = best = groups[0][raw[box][groups[0]].argmax()]
        product = absolute[box][best]
        while f32(product) > f32(head.hier):
            chosen = best
            if chosen not in children:
                break
            best = children[chosen][raw[box][children[chosen]].argmax()]
            product *= absolute[box][best]
        scores[box][chosen] = objectness[box] * np.isfinite(absolute[box][0])
    return absolute, scores


def _entries(values: np.ndarray, head: Head) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's box [A, H, W, 4 or 8], objectness [A, H, W] and classes [A, H, W, C], all raw."""
    slots = values.reshape(head.slots, -1, *values.shape[1:]).transpose(0, 2, 3, 1)
    return slots[..., : -head.classes - 1], slots[..., -head.classes - 1], slots[..., -head.classes :]


def _place(
    offsets: np.ndarray, factors: np.ndarray, head: Head, stretch: float, unit: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and sizes as fractions of the input, whose width and height in the anchors' measure are `unit`."""
    _, rows, columns, _ = offsets.shape
    positions = _cells(rows, columns) + (offsets * f32(stretch) - (f32(stretch) - f32(1)) / f32(2))
    sizes = factors * np.array(head.anchors, f32)[:, None, None] / np.array(unit, f32)
    return positions / np.array([columns, rows], f32), sizes


def _choose(grid: Grid, head: Head, conf: np.float32, best_class: bool, best_in_cell: bool) -> np.ndarray:
    """A mask [A, H, W, C] of the candidates."""
    chosen = (grid.scores > conf) & np.isfinite(grid.scores)
    if grid.gated:
        chosen &= grid.objectness[..., None] > conf
    if best_in_cell:
        best = np.argsort(-grid.raw_objectness, axis=0, kind="stable")[0]  # NaN sorts last
        chosen &= (np.arange(head.slots)[:, None, None] == best)[..., None]
    if best_class:
        chosen &= np.arange(chosen.shape[-1]) == np.where(chosen, grid.scores, -np.inf).argmax(-1, keepdims=True)
    return chosen


def _cells(rows: int, columns: int) -> np.ndarray:
    """[H, W, 2]: each cell's column and row."""
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).astype(f32)


def _exp(values: np.ndarray) -> np.ndarray:
    return np.exp(values.astype(np.float64)).astype(f32)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 / (1 + np.exp(-values.astype(np.float64)))).astype(f32)


def _softmax(values: np.ndarray) -> np.ndarray:
    terms = np.exp(values.astype(np.float64) - values.max(-1, keepdims=True))
    return (terms / terms.sum(-1, keepdims=True)).astype(f32)


def _pad(found: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> BoxBatch:
    counts = np.array([len(scores) for _, scores, _ in found], np.int64)
    shape = (len(found), counts.max(initial=0))
    batch = BoxBatch(np.zeros((*shape, 4), f32), np.zeros(shape, f32), np.zeros(shape, np.int64), counts)
    for index, parts in enumerate(found):
        for padded, part in zip(batch[:3], parts, strict=True):
            padded[index, : len(part)] = part
    return batch
