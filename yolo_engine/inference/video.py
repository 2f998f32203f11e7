"""The documented place of `detect_video`, which is built on the pipeline."""

from yolo_engine.pipeline.video import detect_video

__all__ = ["detect_video"]
