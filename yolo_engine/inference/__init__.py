"""Images in, boxes or classes out."""

from yolo_engine.inference.classification import Classification
from yolo_engine.inference.classifier import Classifier
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.detector import Detector

__all__ = ["Classification", "Classifier", "Detections", "Detector"]
