"""Seeded inputs for the benchmarks."""

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np


class Scene(NamedTuple):
    boxes: np.ndarray  # [N, 4] float32
    scores: np.ndarray  # [N] float32, all different, since peers break ties as they please
    classes: np.ndarray  # [N] int64


def clustered(count: int, seed: int, classes: int = 80) -> Scene:
    """A detector's output for a 1280-pixel picture: about ten boxes around each object."""
    rng = np.random.default_rng(seed)
    objects = max(count // 10, 1)
    owner = rng.integers(objects, size=count)
    sizes = rng.uniform(20, 200, (objects, 2))[owner]
    centres = rng.uniform(200, 1480, (objects, 2))[owner] + rng.normal(0, 0.08, (count, 2)) * sizes
    sizes *= rng.lognormal(0, 0.1, (count, 2))
    return _scene(rng, centres, sizes, rng.integers(classes, size=objects)[owner])


def thin(count: int, seed: int, classes: int = 80) -> Scene:
    """An aerial survey: small boxes on a canvas that grows with their number, so that nearly all survive."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 60 * count**0.5, (count, 2)) + 100
    return _scene(rng, centres, rng.uniform(10, 60, (count, 2)), rng.integers(classes, size=count))


def _scene(rng: np.random.Generator, centres: np.ndarray, sizes: np.ndarray, classes: np.ndarray) -> Scene:
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)
    scores = rng.permutation(np.linspace(0.01, 1, len(boxes), dtype=np.float32))
    return Scene(boxes, scores, classes)


def rotating(function: Callable[..., Any], inputs: Iterable[tuple[Any, ...]]) -> Callable[[], Any]:
    """Call `function` on each input in turn, so that the processor cannot learn the branches of one."""
    turns = cycle(list(inputs))
    return lambda: function(*next(turns))
