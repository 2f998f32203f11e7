"""Darknet's file formats: .cfg, .weights, .data and .names. Nothing here imports torch."""

from yolo_engine.darknet.architecture import Architecture
from yolo_engine.darknet.bundled import BUNDLED, bundled_cfgs, find_cfg
from yolo_engine.darknet.layers.base import Layer, Shape
from yolo_engine.darknet.layers.heads import HeadLayer
from yolo_engine.darknet.options import Section, read_names, read_options
from yolo_engine.darknet.weights import Header, Layout, check_weights, cut_weights, read_weights, write_weights

__all__ = [
    "BUNDLED",
    "Architecture",
    "HeadLayer",
    "Header",
    "Layer",
    "Layout",
    "Section",
    "Shape",
    "bundled_cfgs",
    "check_weights",
    "cut_weights",
    "find_cfg",
    "read_names",
    "read_options",
    "read_weights",
    "write_weights",
]
