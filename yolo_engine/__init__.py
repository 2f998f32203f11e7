"""Run, train and evaluate Darknet YOLO models, with Darknet's answers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from yolo_engine.errors import InputError

if TYPE_CHECKING:
    from yolo_engine import ops
    from yolo_engine.inference import Classification, Classifier, Detections, Detector
    from yolo_engine.nn import Network
    from yolo_engine.training.api import train

__all__ = ["Classification", "Classifier", "Detections", "Detector", "InputError", "Network", "ops", "train"]

_HOMES = {
    **dict.fromkeys(("Classification", "Classifier", "Detections", "Detector"), "inference"),
    "Network": "nn",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` waits for neither torch nor NumPy."""
    if name == "ops":
        return import_module("yolo_engine.ops")
    if name in _HOMES:
        return getattr(import_module(f"yolo_engine.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'yolo_engine' has no attribute {name!r}")
