"""Making one box of the pieces of an object that the edges of tiles have cut."""

from collections import defaultdict

import numpy as np

from yolo_engine import ops

# Chosen with benchmarks/test_tiling.py.
_MARGIN = 0.02  # a box that ends this near a seam, as a share of its tile's side, may go on beyond it
_SAME = 0.4  # two views show one object if their IoU, where both tiles see, is above this
_SURE = 0.6  # a piece that no other view confirms is nearly always false, unless it scores above this


def merge_across_seams(
    boxes: np.ndarray,  # [N, 4] corners in the image
    scores: np.ndarray,  # [N]
    class_ids: np.ndarray,  # [N]
    owners: np.ndarray,  # [N] each box's window, ascending
    windows: np.ndarray,  # [T, 4] corners of the tiles; the first is the whole image
) -> tuple[np.ndarray, np.ndarray]:
    """For each object, the row of its best view and its box. Whole views of one object are left to NMS.

    A box that reaches a seam is a piece. It gives way to a whole view from another window if there is one, and is
    otherwise joined to the pieces that neighbouring tiles saw. One that stays alone is kept only if it scores high.
    """
    limits = np.where(windows == windows[0], np.array([-np.inf, -np.inf, np.inf, np.inf], np.float32), windows)
    boxes = _within(boxes, limits[owners])
    margins = _MARGIN * np.tile(windows[:, 2:] - windows[:, :2], 2)
    is_piece = (abs(boxes - limits[owners]) <= margins[owners]).any(1)
    wholes = np.flatnonzero(~is_piece)
    rows_of = {int(owners[rows[0]]): rows for rows in _runs(np.flatnonzero(is_piece), owners)}

    def likeness(first: np.ndarray, second: np.ndarray, window: np.ndarray) -> np.ndarray:
        overlaps = ops.box_iou(_within(boxes[first], window), _within(boxes[second], window))
        return overlaps * (class_ids[first, None] == class_ids[second])

    whole_boxes = np.asfortranarray(boxes[wholes])
    for tile, pieces in rows_of.items():
        near = wholes[_meets(whole_boxes, windows[tile])]
        near = near[owners[near] != tile]
        rows_of[tile] = pieces[likeness(pieces, near, limits[tile]).max(1, initial=0) <= _SAME]

    tiles = np.array([tile for tile, pieces in rows_of.items() if len(pieces)], int)
    tile_windows, groups = np.asfortranarray(windows[tiles]), _Groups()
    for tile in tiles.tolist():
        for other in tiles[_meets(tile_windows, windows[tile]) & (tiles > tile)].tolist():
            alike = likeness(rows_of[tile], rows_of[other], _within(limits[tile], limits[other]))
            for row, column in enumerate(alike.argmax(1).tolist()):
                if alike[row, column] > _SAME and alike[:, column].argmax() == row:  # each is the other's best match
                    groups.join(int(rows_of[tile][row]), int(rows_of[other][column]))

    objects = defaultdict(list)
    for piece in (piece for tile in tiles.tolist() for piece in rows_of[tile].tolist()):
        objects[groups.find(piece)].append(piece)
    joined = []
    for views in objects.values():
        best = views[scores[views].argmax()]
        if len(views) > 1 or scores[best] > _SURE:
            boxes[best] = *boxes[views, :2].min(0), *boxes[views, 2:].max(0)
            joined.append(best)
    rows = np.concatenate([wholes, np.array(joined, int)])
    return rows, boxes[rows]


def _within(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return boxes.clip(windows[..., [0, 1, 0, 1]], windows[..., [2, 3, 2, 3]])


def _meets(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    left, top, right, bottom = boxes.T
    return (left < window[2]) & (top < window[3]) & (right > window[0]) & (bottom > window[1])


def _runs(rows: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    """`rows`, split wherever their owner changes."""
    return np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1) if len(rows) else []


class _Groups:
    """Disjoint sets of row numbers."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def find(self, row: int) -> int:
        while (parent := self._parents.get(row, row)) != row:
            self._parents[row] = row = self._parents.get(parent, parent)
        return row

    def join(self, first: int, second: int) -> None:
        self._parents[self.find(second)] = self.find(first)
