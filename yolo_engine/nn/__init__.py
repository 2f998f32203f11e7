"""Darknet's layers as torch modules."""

from yolo_engine.nn.layer import Layer
from yolo_engine.nn.network import Network

__all__ = ["Layer", "Network"]
