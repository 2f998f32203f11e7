"""A reader for each format of dataset, and the table that chooses among them."""

from collections.abc import Callable

from yolo_engine.data.dataset import Splits
from yolo_engine.data.formats import box_table, coco, createml, cvat, voc, vott, yolo_layouts
from yolo_engine.data.paths import Location

FORMATS: tuple[Callable[[Location], Splits], ...] = (
    voc.find_splits,
    coco.find_splits,
    cvat.find_splits,
    createml.find_splits,
    vott.find_splits,
    box_table.find_splits,
    coco.any_json,
    yolo_layouts.find_splits,
)
"""Each gives the splits at a location, or none if its format is not there. The last takes whatever is left."""
