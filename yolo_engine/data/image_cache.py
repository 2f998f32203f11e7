"""Training images, decoded once at no more than the size that the network can use."""

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from yolo_engine.media.images import read_image

CACHE_BYTES = 3 << 29
"""Decoded images are kept until they fill this much memory, 1.5 GiB."""

LEAST_SIDE = 480
"""No image is shrunk below this, so photographs of the usual size stay as they are."""


class ImageCache:
    """Reads images for any number of threads. The pixels do not depend on whether, or where, they were kept.

    An image is shrunk if its shorter side is well over `side`. Once memory is full, those that are slow to decode go to
    a temporary file, which takes at most a quarter of its disk's free space. The rest are decoded each time.
    """

    def __init__(self, channels: int, side: int | None = None, memory_bytes: int = CACHE_BYTES) -> None:
        self._channels, self._side = channels, side and max(side, LEAST_SIDE)
        self._in_memory: dict[Path, np.ndarray] = {}
        self._on_disk: dict[Path, tuple[int, tuple[int, ...]]] = {}  # the offset and the shape
        self._memory_left, self._disk_left, self._end = memory_bytes, 0, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def read(self, path: Path) -> np.ndarray:
        """uint8 [h, w, C], not to be written to. Raises `InputError` for an unreadable file."""
        if (pixels := self._in_memory.get(path)) is not None:
            return pixels
        if self._file and (stored := self._on_disk.get(path)):
            pixels = np.empty(stored[1], np.uint8)
            os.preadv(self._file.fileno(), [pixels.data], stored[0])
            return pixels
        pixels = self._decode(path)
        with self._lock, suppress(OSError):  # a full disk costs only time
            if pixels.nbytes <= self._memory_left and path not in self._in_memory:
                self._memory_left -= pixels.nbytes
                self._in_memory[path] = pixels
            elif 2 * path.stat().st_size > pixels.nbytes and path not in self._on_disk:
                self._spill(path, pixels)
        return pixels

    def _decode(self, path: Path) -> np.ndarray:
        pixels = read_image(path, self._channels, least_side=self._side)
        height, width, channels = pixels.shape
        if not self._side or min(height, width) < 1.2 * self._side or channels == 4:  # Pillow would blend by alpha
            return pixels
        size = [round(length * self._side / min(height, width)) for length in (width, height)]
        picture = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        return np.asarray(picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)).reshape(
            *size[::-1], channels
        )

    def _spill(self, path: Path, pixels: np.ndarray) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the cache)
            weakref.finalize(self, self._file.close)
            self._disk_left = shutil.disk_usage(tempfile.gettempdir()).free // 4
        if (
            pixels.nbytes <= self._disk_left
            and os.pwrite(self._file.fileno(), pixels.tobytes(), self._end) == pixels.nbytes
        ):
            self._on_disk[path] = self._end, pixels.shape
            self._end, self._disk_left = self._end + pixels.nbytes, self._disk_left - pixels.nbytes
