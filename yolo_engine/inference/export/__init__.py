"""ONNX files, made from the torch modules."""

from yolo_engine.inference.export.onnx_file import FORMS, export_onnx

__all__ = ["FORMS", "export_onnx"]
