"""Average precision under the VOC, Darknet and COCO protocols, with an analysis of errors."""

from yolo_engine.evaluation.evaluator import Evaluator
from yolo_engine.evaluation.predictions import Predictions, evaluate, predict, score
from yolo_engine.evaluation.results import ClassScore, Evaluation

__all__ = ["ClassScore", "Evaluation", "Evaluator", "Predictions", "evaluate", "predict", "score"]
