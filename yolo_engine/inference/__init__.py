"""Images in, boxes out."""

from yolo_engine.inference.detections import Detections
from yolo_engine.inference.detector import Detector

__all__ = ["Detections", "Detector"]
