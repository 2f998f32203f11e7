"""How a detector's grid becomes its detections, for one image: the numbers, the loss, and a figure of them."""

from yolo_engine.explanation.stages import Explanation, HeadStages, explain

__all__ = ["Explanation", "HeadStages", "explain"]
