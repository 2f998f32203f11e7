"""Labelled images, read from Darknet, YOLO, VOC and COCO layouts into one dataset type."""

from yolo_engine.data.classes import map_classes
from yolo_engine.data.dataset import Dataset, Sample
from yolo_engine.data.labels import Labels, Problem
from yolo_engine.data.loading import list_splits, load_dataset, validation_split

__all__ = ["Dataset", "Labels", "Problem", "Sample", "list_splits", "load_dataset", "map_classes", "validation_split"]
