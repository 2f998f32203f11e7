"""Kernels."""
from yolo_engine.ops.types import BoxBatch, Head
