"""How many objects a network's grids cannot hold."""

from typing import NamedTuple

import numpy as np

from yolo_engine.anchors.kmeans import shape_iou
from yolo_engine.anchors.units import anchor_unit, input_boxes
from yolo_engine.darknet import Architecture
from yolo_engine.data import Dataset
from yolo_engine.errors import InputError


class GridLoss(NamedTuple):
    objects: int
    shared: int  # an earlier object of the image has the same cell and anchor, in every head that would take it
    unmasked: int  # the anchor that fits best is in no head's mask


def grid_loss(dataset: Dataset, architecture: Architecture) -> GridLoss:
    """Place each object as training does, without augmentation: in its centre's cell, on its best anchor.

    A YOLOv1 cell holds one object, however many boxes it predicts.
    """
    if not architecture.heads:
        raise InputError(f"{architecture.path} has no [yolo], [region] or [detection] section, so it has no grid")
    size = architecture.input_size
    boxes = input_boxes(dataset, size if architecture.letterbox else None)
    labels = dataset.unchecked_labels
    images = labels.image_ids[~labels.ignored]
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    wanted, placed = np.zeros((2, len(boxes)), bool)
    for layer in architecture.head_layers:
        grid = np.array(layer.grid)
        if layer.head.flat:
            best, rows = np.zeros(len(boxes), int), np.arange(len(boxes))
        else:
            best = shape_iou(np.array(layer.anchors) / anchor_unit(layer, architecture), sizes).argmax(0)
            rows = np.flatnonzero(np.isin(best, layer.mask))
        cells = (centres[rows] * grid).astype(int).clip(0, grid - 1)
        slots = np.ravel_multi_index(
            (images[rows], best[rows], *cells.T), (len(dataset), len(layer.anchors) + 1, *grid)
        )
        wanted[rows] = True
        placed[rows[np.unique(slots, return_index=True)[1]]] = True
    return GridLoss(len(boxes), int((wanted & ~placed).sum()), int((~wanted).sum()))
