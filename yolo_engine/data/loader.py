"""Augmented batches. Each is a function of the seed and the step alone, whatever was loaded before or by whom."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.data.augment import Augmentation, Example
from yolo_engine.data.image_cache import CACHE_BYTES, ImageCache
from yolo_engine.errors import InputError, notice
from yolo_engine.ops.types import Size

DETAIL = 1.5
"""Images keep this many pixels for each of the network's input, and more if `resize` zooms in."""


class Batch(NamedTuple):
    """Images as the network takes them, and their objects, grouped by image."""

    pixels: np.ndarray  # [B, C, H, W] float32 from 0 to 1, channels-last in memory
    images: np.ndarray  # [N] int64, each object's place in the batch
    class_ids: np.ndarray  # [N] int64
    boxes: np.ndarray  # [N, 4] float32 corners, as fractions


class Loader:
    """Draws from an endless, seeded stream of augmented images, in which every epoch shows each image once.

    Difficult and crowd objects are left out. An image's objects come in shuffled order, `max_objects` at most.
    `class_ids` gives the number to use for each of the dataset's classes, where that is not its own.
    Given the `largest_size` that will be asked for, images far larger than that are shrunk first.
    An unreadable image is reported once, listed in `unreadable`, and replaced by the next readable one.
    """

    def __init__(
        self,
        dataset: Dataset,
        augmentation: Augmentation,
        *,
        channels: int = 3,
        seed: int = 0,
        class_ids: Sequence[int] | None = None,
        max_objects: int | None = None,
        largest_size: Size | None = None,
        threads: int = 1,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.dataset, self.augmentation, self.channels = dataset, augmentation, channels
        self.seed, self.max_objects = seed, max_objects
        self._class_ids = np.arange(len(dataset.names)) if class_ids is None else np.array(class_ids)
        self.unreadable: set[int] = set()
        side = largest_size and round(max(largest_size) * DETAIL * max(augmentation.resize, 1))
        self._images = ImageCache(channels, side, cache_bytes)
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(threads)  # not processes: decoding and `ops.augment` release the GIL

    def load(self, positions: Iterable[int], size: Size) -> Batch:
        """The images at these positions of the stream."""
        return self.start(positions, size)()

    def start(self, positions: Iterable[int], size: Size) -> Callable[[], Batch]:
        """Begin `load` in the background. Calling the result waits for the batch."""
        positions = list(positions)
        pixels = np.empty((len(positions), size[1], size[0], self.channels), np.float32).transpose(0, 3, 1, 2)
        drawn = self._pool.map(self._draw, positions, pixels)

        def finish() -> Batch:
            objects = list(drawn)
            images = np.repeat(np.arange(len(objects), dtype=np.int64), [len(found) for found in objects])
            rows = np.concatenate(objects)
            return Batch(pixels, images, rows[:, 4].astype(np.int64), rows[:, :4])

        return finish

    def _draw(self, position: int, out: np.ndarray) -> np.ndarray:
        count, rng = len(self.dataset), Random(f"image {self.seed} {position}")
        epoch, place = divmod(position, count)
        example = self._example(int(_shuffled(count, self.seed, epoch)[place]))
        objects = self.augmentation.draw(example, lambda: self._example(rng.randrange(count)), out, rng)
        return objects[rng.sample(range(len(objects)), len(objects))[: self.max_objects]]

    def _example(self, first: int) -> Example:
        for offset in range(len(self.dataset)):
            index = (first + offset) % len(self.dataset)
            if index not in self.unreadable and (example := self._read(index)):
                return example
        raise InputError(f"none of the training images can be read; the first is {self.dataset[0].path}")

    def _read(self, index: int) -> Example | None:
        sample = self.dataset[index]
        try:
            pixels = self._images.read(sample.path)
        except InputError as error:
            with self._lock:
                if index not in self.unreadable:
                    self.unreadable.add(index)
                    notice(f"skipped {error}")
            return None
        objects = np.column_stack([sample.boxes.clip(0, 1), self._class_ids[sample.class_ids]]).astype(np.float32)
        return Example(pixels, objects[~sample.ignored])


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
