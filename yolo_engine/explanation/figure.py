"""The figure with which YOLOv1 is taught: grid, boxes, class map and detections, in a row for each head."""

from collections import Counter
from itertools import product
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from yolo_engine import plotting
from yolo_engine.explanation.cells import Cell, confidence_name
from yolo_engine.explanation.stages import Explanation, HeadStages
from yolo_engine.explanation.truths import Truths
from yolo_engine.files import PathLike
from yolo_engine.run_files import model_name

# Light enough for black text.
_PALETTE = (
    "#ff6b6b", "#4dabf7", "#ffd43b", "#b197fc", "#38d9a9", "#ffa94d", "#f783c7", "#a9e34b", "#66e0f0", "#c99a6e",
)  # fmt: skip
_OTHER, _ANCHOR, _TRUTH, _CHOSEN = "#c8c8c8", "#ffe600", "#00d639", "#ff00e6"
_PANEL_INCHES, _PICTURE_SIDE = 4.4, 900
_HEAVIEST = 6.0  # points, for a confidence of 1
_MOST_INK = 0.8  # that the boxes may use, as a share of what would blacken their panel
_MOST_TAGS, _MOST_DRAWN = 12, 30_000
_SMALL_AREA = 0.04  # of a box that no tag may cover
_OUTLINED = [patheffects.withStroke(linewidth=3.6, foreground="black")]


def draw(explanation: Explanation, path: PathLike, truths: Truths | None = None, cell: Cell | None = None) -> None:
    """`truths` marks each object, its cell and its responsible box. `cell` is outlined."""
    sheet, count = _Sheet(explanation, truths), len(explanation.heads)
    with plotting.figure(path, 4 * _PANEL_INCHES, count * (_PANEL_INCHES * sheet.aspect + 0.7) + 1.3) as canvas:
        for index, row in enumerate(canvas.subplots(count, 4, squeeze=False)):
            stages = explanation.heads[index]
            for panel, axes in zip((sheet.grid, sheet.boxes, sheet.classes, sheet.detections), row, strict=True):
                panel(axes, stages)
            if count > 1:
                row[0].set_ylabel(f"Head {index} (layer {stages.layer.index})", fontsize=15, fontweight="bold")
            if truths:
                _mark_truths(row[0], row[1], stages, index, truths)
            if cell and cell.head == index:
                for axes in row[:3]:
                    _rectangles(axes, _cell_corners(stages, cell.column, cell.row), _CHOSEN, 2.5, zorder=8)
        keys = sheet.legend() + ([_key("the chosen cell", _CHOSEN)] if cell else [])
        columns = -(-len(keys) // -(-len(keys) // 9))  # rows of equal length
        canvas.legend(handles=keys, loc="outside lower center", ncols=columns, frameon=False, fontsize=13)
        canvas.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
        canvas.suptitle(sheet.title(), fontsize=19)


class _Sheet:
    """The panels. Their coordinates are fractions of the network's input."""

    def __init__(self, explanation: Explanation, truths: Truths | None) -> None:
        self._explanation, self._truths = explanation, truths
        self._names = [f"class {name}" if name.isdecimal() else name for name in explanation.detector.names]
        found, (across, down) = explanation.detections, explanation.zoom
        self.aspect = float(np.clip(found.height * down / (found.width * across), 0.4, 1.6))
        picture = Image.fromarray(found.pixels())
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        self._picture = np.asarray(picture) / np.float32(255)
        self._dark = bool(self._picture.mean() < 0.35)
        self._colors = dict(zip(self._ranked_classes(), _PALETTE, strict=False))

    def _ranked_classes(self) -> list[int]:
        """Those that were detected, and then those that fill the class maps."""
        shares = Counter[int]()
        for stages in self._explanation.heads:
            weights = _confidence(stages).max(0).ravel() + 0.05
            for class_id, weight in zip(stages.best_class.ravel().tolist(), weights / len(weights), strict=True):
                shares[class_id] += weight
        detected = self._explanation.detections.class_ids.tolist()
        return list(dict.fromkeys([*detected, *(class_id for class_id, _ in shares.most_common())]))

    def title(self) -> str:
        explanation, heads = self._explanation, self._explanation.heads
        boxes, above = sum(head.boxes for head in heads), sum(len(head.candidates) for head in heads)
        counts = f"{boxes:,} boxes", f"{above:,} above the threshold", f"{len(explanation.detections):,} kept"
        return f"{plotting.literal(model_name(explanation.detector.architecture.path), 40)}:   {'   →   '.join(counts)}"

    def legend(self) -> list[Artist]:
        keys: list[Artist] = [
            Patch(color=color, label=plotting.literal(self._names[class_id], 18))
            for class_id, color in self._colors.items()
        ]
        keys += [Patch(color=_OTHER, label="other classes")] if len(self._ranked_classes()) > len(_PALETTE) else []
        if any(head.layer.head.anchors for head in self._explanation.heads):
            keys.append(_key("anchors", _ANCHOR, path_effects=_OUTLINED))
        keys.append(_key("suppressed", "dimgray", linestyle="--"))
        return keys + ([_key("labelled object", _TRUTH), Patch(color=_TRUTH, label="its cell")] if self._truths else [])

    def _backdrop(self, axes: Axes, title: str, caption: str, fade: float = 0, grey: bool = False) -> None:
        left, top, right, bottom = self._explanation.to_input(np.array([0, 0, 1, 1]))
        picture = self._picture.mean(2, keepdims=True).repeat(3, 2) if grey else self._picture
        axes.imshow(picture * (1 - fade) + fade, extent=(left, right, bottom, top))
        axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect=self.aspect, facecolor=str(0.5 + fade / 2))
        axes.set_title(title, fontsize=16, fontweight="bold")
        axes.set_xlabel(caption, fontsize=12.5, color="0.25")

    def grid(self, axes: Axes, stages: HeadStages) -> None:
        head, (columns, rows) = stages.layer.head, stages.layer.grid
        each = f"{head.slots} {'boxes' if head.flat else 'anchors'} in each cell" if head.slots > 1 else "1 box a cell"
        self._backdrop(axes, f"{columns} \u00d7 {rows} grid", each)
        _cell_lines(axes, stages, "white" if self._dark else "black", 0.75)
        if head.anchors:
            units = (columns, rows) if head.anchors_in_cells else self._explanation.detector.architecture.input_size
            centre, halves = (
                np.divide([columns // 2 + 0.5, rows // 2 + 0.5], (columns, rows)),
                np.divide(head.anchors, units) / 2,
            )
            _rectangles(axes, np.hstack([centre - halves, centre + halves]), _ANCHOR, 1.8, path_effects=_OUTLINED)

    def boxes(self, axes: Axes, stages: HeadStages) -> None:
        caption = f"a line is as heavy as its {confidence_name(stages.layer.head)}"
        self._backdrop(axes, f"{stages.boxes:,} boxes", caption, fade=0.65 if self._dark else 0.4)
        confidence = _confidence(stages).ravel()
        order = np.argsort(confidence)[-_MOST_DRAWN:]
        faintest = min(0.55, 5 / stages.boxes**0.5)  # so that thousands of empty boxes stay a haze
        weight, colors = confidence[order], np.zeros((len(order), 4))
        colors[:, 3] = np.minimum(1, faintest + 2 * weight)
        heaviest = _HEAVIEST * min(1, (13 / max(stages.layer.grid)) ** 0.5)
        corners, widths = stages.corners.reshape(-1, 4)[order], 0.3 + weight * heaviest
        lengths = 2 * np.diff(np.nan_to_num(corners).clip(0, 1).reshape(-1, 2, 2), axis=1).clip(0).sum((1, 2))
        ink = (lengths * widths * colors[:, 3]).sum() / (72 * _PANEL_INCHES)
        thinning = (_MOST_INK / max(ink, _MOST_INK)) ** 0.5  # a barely trained network is half sure of every box
        colors[:, 3] *= thinning
        _rectangles(axes, corners, colors, widths * thinning)

    def classes(self, axes: Axes, stages: HeadStages) -> None:
        caption = f"paler where {confidence_name(stages.layer.head)} is low"
        self._backdrop(axes, "Likeliest class of each cell", caption, fade=0.7 if self._dark else 0.5, grey=True)
        best, confidence = stages.best_class, _confidence(stages).max(0)
        colors = np.array([to_rgb(self._colors.get(class_id, _OTHER)) for class_id in best.ravel().tolist()])
        opacity = 0.28 + 0.67 * np.sqrt(confidence / max(confidence.max(), self._explanation.conf, 1e-6))
        cells = np.dstack([colors.reshape(*best.shape, 3), opacity])
        axes.imshow(cells, extent=(0, 1, 1, 0), aspect=self.aspect, interpolation="nearest")
        _cell_lines(axes, stages, "white", 0.7)

    def detections(self, axes: Axes, stages: HeadStages) -> None:
        explanation, found, kept = self._explanation, stages.candidates, stages.kept
        caption = f"of {len(found):,} above {explanation.conf:g}, after NMS at {explanation.iou:g}"
        self._backdrop(axes, f"{kept.sum():,} detection{'s' * (int(kept.sum()) != 1)}", caption)
        corners = explanation.to_input((found.boxes / ([found.width, found.height] * 2)).clip(0.003, 0.997))
        colors = np.array([self._colors.get(class_id, _OTHER) for class_id in found.class_ids.tolist()], str)
        dropped, rows = np.flatnonzero(~kept)[:_MOST_DRAWN], np.flatnonzero(kept)[:_MOST_DRAWN]
        _rectangles(axes, corners[dropped], colors[dropped].tolist(), 1.5 if len(dropped) < 10 else 0.6, linestyle="--")
        crowded = len(rows) > _MOST_TAGS // 2
        _rectangles(axes, corners[rows[::-1]], colors[rows[::-1]].tolist(), 2 if crowded else 3)
        small = corners[rows][(corners[rows, 2:] - corners[rows, :2]).prod(1) < _SMALL_AREA]
        taken = list(small[: 10 * _MOST_TAGS])
        for row in rows[:_MOST_TAGS]:
            text = f"{plotting.literal(self._names[found.class_ids[row]], 16)} {found.scores[row]:.0%}"
            self._tag(axes, corners[row], text, str(colors[row]), 10 if crowded else 13, taken)

    def _tag(self, axes: Axes, box: np.ndarray, text: str, color: str, points: float, taken: list[np.ndarray]) -> None:
        """At the first place along the box's edge that hides nothing in `taken`, if there is one."""
        size = np.array([0.6 * len(text) + 0.3, 1.4 / self.aspect]) * points / (72 * _PANEL_INCHES * 0.95)
        (left, top, right, bottom), (width, height) = box, size + 1e-6
        along = product((top - height, top, bottom, bottom - height), (min(left, 1 - width), right - width))
        for y, x in (*along, (top, right), (bottom - height, right), (top, left - width)):
            area = np.array([x, y, x + size[0], y + size[1]])
            clear = not any(((area[:2] < old[2:]) & (old[:2] < area[2:])).all() for old in taken)
            if clear and area.min() >= 0 and area.max() <= 1:
                taken.append(area)
                frame = {"boxstyle": "square,pad=0.15", "facecolor": color, "linewidth": 0}
                style: dict[str, Any] = {"fontsize": points, "va": "center", "bbox": frame, "in_layout": False}
                axes.text(x + 0.003, y + height / 2, text, zorder=9, **style)
                return


def _mark_truths(grid: Axes, boxes: Axes, stages: HeadStages, head: int, truths: Truths) -> None:
    """The objects and their cells on the grid, and their responsible boxes among all the boxes, numbered alike."""
    own, predicted = [one for one in truths.responsible if one.head == head], stages.corners
    taught = np.isin(np.arange(len(truths.corners)), [one.truth for one in own])
    _rectangles(grid, truths.corners, _TRUTH, np.where(taught, 2.2, 0.8), zorder=5)
    frame = {"boxstyle": "square,pad=0.12", "facecolor": _TRUTH, "linewidth": 0}
    style: dict[str, Any] = {"fontsize": 11 if len(own) < 10 else 8, "va": "top", "bbox": frame, "zorder": 7}
    for one in own:
        box, truth = predicted[one.box, one.row, one.column], truths.corners[one.truth]
        _rectangles(grid, _cell_corners(stages, one.column, one.row), _TRUTH, 0, facecolors=(_TRUTH, 0.7), zorder=4)
        _rectangles(boxes, box, _TRUTH, 2.2, zorder=5)
        grid.plot(*(truth[:2] + truth[2:]) / 2, "o", color="white", markeredgecolor="black", markersize=5, zorder=6)
        for axes, corners in ((grid, truth), (boxes, box)):
            left, top = np.nan_to_num(corners[:2]).clip(0.005, 0.95)
            axes.text(left, top, str(one.truth), in_layout=False, **style)
    boxes.set_xlabel(f"green: responsible for an object; loss {sum(truths.losses[head].values()):.3g}")


def _confidence(stages: HeadStages) -> np.ndarray:
    """[A, H, W] from 0 to 1, which YOLOv1's need not be."""
    return np.nan_to_num(stages.grid.objectness).clip(0, 1)


def _key(label: str, color: str, **style: Any) -> Line2D:
    return Line2D([], [], color=color, linewidth=2, label=label, **style)


def _cell_corners(stages: HeadStages, column: int, row: int) -> np.ndarray:
    return np.divide([column, row, column + 1, row + 1], stages.layer.grid * 2)


def _cell_lines(axes: Axes, stages: HeadStages, color: str, opacity: float) -> None:
    columns, rows = stages.layer.grid
    style: dict[str, Any] = {"colors": color, "alpha": opacity, "linewidth": min(1.3, 11 / max(columns, rows))}
    axes.vlines(np.arange(1, columns) / columns, 0, 1, **style)
    axes.hlines(np.arange(1, rows) / rows, 0, 1, **style)


def _rectangles(axes: Axes, corners: np.ndarray, colors: Any, widths: Any, **style: Any) -> None:
    """Outlines of [..., 4] corners, which may lie far outside or not be finite."""
    points = np.nan_to_num(corners, nan=-1).clip(-1, 2).reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    style = {"facecolors": "none", "joinstyle": "miter", "zorder": 3} | style
    axes.add_collection(PolyCollection(points, edgecolors=colors, linewidths=widths, **style), autolim=False)  # type: ignore[arg-type]
