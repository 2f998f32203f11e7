"""One cell's numbers, each with the formula that gives it its meaning."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.explanation.stages import Explanation, HeadStages
from yolo_engine.ops.types import Head

_CLASSES = 3  # the likeliest, which are shown


class Cell(NamedTuple):
    head: int
    column: int
    row: int


class Step(NamedTuple):
    name: str
    raw: float | None  # t, the network's output
    formula: str
    value: float


def describe_cell(explanation: Explanation, cell: Cell) -> list[dict[str, Any]]:
    """For each box of the cell: its `steps`, its `box` in the image's pixels, and its `fate`."""
    if not 0 <= cell.head < len(explanation.heads):
        raise InputError(f"there is no head {cell.head}; this network has 0 to {len(explanation.heads) - 1}")
    stages = explanation.heads[cell.head]
    columns, rows = stages.layer.grid
    if not (0 <= cell.column < columns and 0 <= cell.row < rows):
        span = f"has columns 0 to {columns - 1} and rows 0 to {rows - 1}"
        raise InputError(f"there is no cell {cell.column},{cell.row}; head {cell.head} {span}")
    boxes = []
    for slot in range(stages.layer.head.slots):
        place = slot, cell.row, cell.column
        corners = explanation.to_pixels(stages.corners[place])
        steps = [*_geometry(explanation, stages, place), *_scores(explanation, stages, place)]
        boxes.append({"steps": steps, "box": corners.tolist(), "fate": _fate(explanation, stages, place, corners)})
    return boxes


def _geometry(explanation: Explanation, stages: HeadStages, place: tuple[int, int, int]) -> Iterator[Step]:
    """The centre and size, in fractions of the input."""
    head, grid, (slot, row, column) = stages.layer.head, stages.grid, place
    raw, counts = grid.raw_box[place].tolist(), stages.layer.grid
    x, y, w, h = raw[:: head.box_values // 4]
    offset = "t" if head.flat or head.activated else "sigmoid(t)"
    if head.stretch != 1:
        offset = f"{head.stretch:g} * {offset} - {(head.stretch - 1) / 2:g}"
    for axis, (name, t, index, side) in enumerate((("x", x, column, "width"), ("y", y, row, "height"))):
        shift = f" {'+' if head.to_centre > 0 else '-'} {side} / 2" if head.to_centre else ""
        yield Step(
            f"centre {name}", t, f"({index} + {offset}) / {counts[axis]}{shift}", float(grid.centres[place][axis])
        )
    units = counts if head.anchors_in_cells else explanation.detector.architecture.input_size
    for axis, (name, t) in enumerate((("width", w), ("height", h))):
        if head.flat:
            formula = "t^2" if head.sqrt else "t"
        else:
            formula = f"{head.anchors[slot][axis]:g} * {'(2t)^2' if head.activated else 'exp(t)'} / {units[axis]}"
        yield Step(name, t, formula, float(grid.sizes[place][axis]))
    if head.box_values == 8:
        for name, t in zip(("x", "y", "width", "height"), raw[1::2], strict=True):
            yield Step(f"spread of {name}", t, "sigmoid(t)", float(1 + np.tanh(t / 2)) / 2)


def _scores(explanation: Explanation, stages: HeadStages, place: tuple[int, int, int]) -> Iterator[Step]:
    head, grid, names = stages.layer.head, stages.grid, explanation.detector.names
    confidence, squashing = confidence_name(head), "t" if head.flat or head.activated else "sigmoid(t)"
    yield Step(confidence, float(grid.raw_objectness[place]), squashing, float(grid.objectness[place]))
    formula = {"raw": "t", "logistic": "sigmoid(t)", "softmax": "softmax(t)", "tree": "softmax(t) * p(parent)"}
    best, likeliest = int(stages.box_classes[place]), np.argsort(-grid.classes[place], kind="stable").tolist()
    for class_id in list(dict.fromkeys([best, *likeliest[:_CLASSES]]))[:_CLASSES]:
        t = float(grid.raw_classes[place][head.nodes[class_id] if head.nodes else class_id])
        yield Step(f"p({names[class_id]})", t, formula[head.scoring], float(grid.classes[place][class_id]))
    product = f"{confidence} * p({names[best]}){' * (1 - mean spread)' * (head.box_values == 8)}"
    if head.tree and not head.nodes:
        product = f"p({names[best]}), if above 0.5" if head.hier is None else confidence
    yield Step("score", None, product, float(grid.scores[place][best]))


def confidence_name(head: Head) -> str:
    """As its paper calls it."""
    return "confidence" if head.flat else "objectness"


def _fate(explanation: Explanation, stages: HeadStages, place: tuple[int, int, int], corners: np.ndarray) -> str:
    """What became of the box with its likeliest class."""
    found, class_id = stages.candidates, stages.box_classes[place]
    same = (found.class_ids == class_id) & np.isclose(found.scores, stages.grid.scores[place][class_id], 1e-6, 0)
    same &= np.isclose(found.boxes, corners, 1e-5, 1e-5 * max(found.width, found.height)).all(1)
    if not same.any():
        if stages.grid.scores[place][class_id] > explanation.conf >= stages.grid.objectness[place]:  # as under a tree
            return f"its {confidence_name(stages.layer.head)} is not above the threshold of {explanation.conf:g}"
        return f"not above the threshold of {explanation.conf:g}"
    return "kept" if stages.kept[same].any() else "above the threshold, but suppressed by NMS"
