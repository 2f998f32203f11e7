"""The one way from sources to outputs.

`results` turns images and videos into one stream of `Result` and `Failure`. A step, such as tracking, changes that
stream. A sink writes it: it is a context manager that gives a function to call with each `Result`. `run` joins them.
"""

from yolo_engine.pipeline.driver import Sink, Skips, Step, consume, run
from yolo_engine.pipeline.gathering import gather
from yolo_engine.pipeline.reading import Failure, Item, Result, image_results, results

__all__ = ["Failure", "Item", "Result", "Sink", "Skips", "Step", "consume", "gather", "image_results", "results", "run"]
