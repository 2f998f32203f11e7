"""Labelled images, read from the formats of Darknet and of labelling tools into one dataset type."""

from yolo_engine.data.class_lists import class_list_for
from yolo_engine.data.classes import map_classes
from yolo_engine.data.dataset import Dataset, Sample
from yolo_engine.data.descriptions import ClassList, data_file_names
from yolo_engine.data.labels import Labels
from yolo_engine.data.loading import list_splits, load_dataset, validation_split
from yolo_engine.data.problems import Problem

__all__ = [
    "ClassList",
    "Dataset",
    "Labels",
    "Problem",
    "Sample",
    "class_list_for",
    "data_file_names",
    "list_splits",
    "load_dataset",
    "map_classes",
    "validation_split",
]
