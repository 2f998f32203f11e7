"""The threads that answer requests."""

import json
import threading
import time
from contextlib import nullcontext
from typing import Any

from yolo_engine.errors import InputError
from yolo_engine.inference import Detections, Detector
from yolo_engine.media.images import image_size, read_image
from yolo_engine.runtimes.native.cores import cores
from yolo_engine.serving.limits import Limits
from yolo_engine.serving.uploads import unpack

_CROWD_SECONDS = 1.0  # for which, after two requests have overlapped, more are expected


class Workers:
    """`count` threads may call `answer` at once. A lone image gets all the cores, and in a crowd each gets its own."""

    def __init__(self, detector: Detector, limits: Limits) -> None:
        self._alone, self._limits = detector, limits
        self._side_by_side, lanes = detector.for_threads()
        self.count = max(lanes, cores())
        self._lanes, self._large = threading.Semaphore(lanes), threading.Lock()
        self._crowded_until = 0.0

    def expect_crowd(self) -> None:
        self._crowded_until = time.monotonic() + _CROWD_SECONDS

    def answer(self, body: bytes, content_type: str, options: dict[str, Any]) -> bytes:
        """The line that `detect --json` writes."""
        upload = unpack(body, content_type, options)
        width, height = image_size(upload.data)
        if width * height > self._limits.pixels:
            raise InputError(
                f"{width} x {height} is over the limit of {self._limits.pixels:,} pixels; "
                "shrink the image, or start the server with a higher --max-megapixels"
            )
        most = self._limits.detections
        cap = min(options["max_detections"] or most + 1, most + 1)
        # Large images take turns, so that all threads together hold at most twice the limit.
        with self._large if width * height * self.count > self._limits.pixels else nullcontext():
            found = self._detect(upload.data, options | {"max_detections": cap})
        if len(found) > most:
            raise InputError(f"over {most:,} boxes pass; raise conf, or give max_detections")
        return json.dumps(found.to_json() | {"source": upload.name}, allow_nan=False).encode() + b"\n"

    def _detect(self, data: bytes, options: dict[str, Any]) -> Detections:
        pixels = read_image(data, self._alone.architecture.input.channels)
        with self._lanes:
            detector = self._side_by_side if time.monotonic() < self._crowded_until else self._alone
            return detector(pixels, **options)
