"""Finding small objects in large images, by looking at overlapping tiles and merging what they show."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from numbers import Integral

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.detector import Detector, Request
from yolo_engine.inference.seams import merge_across_seams
from yolo_engine.inference.streaming import ErrorHandler, Frame, Images, checked_images, one_by_one

OVERLAP = 0.2
MAX_TILES = 100_000
_GROWTH = 3  # from one level's tiles to the next one's


class TiledDetector(Detector):
    """Is called and streams as `detector` does, but looks at each image in tiles.

    tile     the tiles' side, or width and height, in the image's pixels; by default the network's input size
    overlap  the least share of a tile's side that its neighbour covers too

    Large objects are found too: in tiles three times the size, then nine times and so on, and in the whole image.
    """

    def __init__(self, detector: Detector, tile: int | tuple[int, int] | None = None, overlap: float = OVERLAP) -> None:
        vars(self).update(vars(detector))
        self.detector = detector
        self.tile = self.architecture.input_size if tile is None else (tile, tile) if isinstance(tile, int) else tile
        self.overlap = overlap
        if not all(isinstance(side, Integral) and side >= 16 for side in self.tile):
            raise InputError(f"a tile's sides are whole numbers of pixels from 16 up, not {tile}")
        if not 0.05 <= overlap <= 0.9:
            raise InputError(f"the tiles' overlap is a fraction from 0.05 to 0.9, not {overlap}")

    def _stream(
        self, request: Request, sources: Images | PathLike, batch_size: int | None, on_error: ErrorHandler | None
    ) -> Iterator[Detections]:
        """One image is in memory at a time, and `batch_size` counts tiles."""
        images, channels = checked_images(sources, batch_size), self.architecture.input.channels
        return one_by_one(lambda frames: [self._detect(request, frames[0], batch_size)], images, channels, on_error)

    def _detect(self, request: Request, frame: Frame, batch_size: int | None = None) -> Detections:
        height, width = frame.pixels.shape[:2]
        tiles, selection = tile_grid((width, height), self.tile, self.overlap), request.selection
        if not tiles:
            return self.detector._detect(request, frame)
        whole = self.detector._detect(request._replace(selection=replace(selection, clip=False)), frame)
        unlimited = Request(replace(selection, clip=False, max_detections=None), request.wanted, keep_images=False)
        views = [Frame(frame.pixels[top:bottom, left:right]) for left, top, right, bottom in tiles]
        parts = [whole, *self.detector._stream(unlimited, views, batch_size, None)]
        windows = np.array([(0, 0, width, height), *tiles], np.float32)
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        boxes = np.concatenate([part.boxes for part in parts]) + windows[owners][:, [0, 1, 0, 1]]
        scores = np.concatenate([part.scores for part in parts])
        class_ids = np.concatenate([part.class_ids for part in parts])
        rivals = np.zeros_like(class_ids) if selection.agnostic else class_ids
        rows, boxes = merge_across_seams(boxes, scores, rivals, owners, windows)
        merged = replace(whole, boxes=boxes, scores=scores[rows], class_ids=class_ids[rows])
        return self._suppress(merged, selection, (min(width, self.tile[0]), min(height, self.tile[1])))

    def __repr__(self) -> str:
        return f"<TiledDetector: {self.detector!r} in tiles of {self.tile[0]} x {self.tile[1]}>"


def tile_grid(size: tuple[int, int], tile: tuple[int, int], overlap: float) -> list[tuple[int, int, int, int]]:
    """The corners of the tiles of every level, finest first. Empty if one tile would hold the image."""
    tiles: list[tuple[int, int, int, int]] = []
    # A coarser level is left out if it would show little more than the whole image does.
    while max(size[0] / tile[0], size[1] / tile[1]) > (1.5 if tiles else 1):
        columns, rows = _spans(size[0], tile[0], overlap), _spans(size[1], tile[1], overlap)
        if len(tiles) + len(columns) * len(rows) > MAX_TILES:
            raise InputError(f"{size[0]} x {size[1]} pixels make over {MAX_TILES:,} tiles; choose larger ones")
        tiles += [(left, top, right, bottom) for (top, bottom), (left, right) in product(rows, columns)]
        tile = tile[0] * _GROWTH, tile[1] * _GROWTH
    return tiles


def _spans(length: int, side: int, overlap: float) -> list[tuple[int, int]]:
    """The fewest evenly spaced spans that cover `length`."""
    if length <= side:
        return [(0, length)]
    gaps = math.ceil((length - side) / (side - math.ceil(side * overlap)))
    return [(start, start + side) for start in ((length - side) * index // gaps for index in range(gaps + 1))]
