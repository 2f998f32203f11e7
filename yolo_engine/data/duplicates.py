"""Finding the same picture under several names, also when it was resized or encoded again."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

import numpy as np

from yolo_engine.data.thumbnails import read_shrunk
from yolo_engine.errors import InputError
from yolo_engine.progress import track

_SIDE, _COLOUR_SIDE = 16, 4  # of a thumbnail's brightness and of its colour
_GREYS = _SIDE * _SIDE
_LENGTH = _GREYS + 2 * _COLOUR_SIDE * _COLOUR_SIDE
# How far two thumbnails of one picture may differ, in levels of 255 plus a share of their contrast: in shape overall
# (copies of photographs stay under 0.18, and other photographs above 0.4), in any one spot, in exposure and in colour.
_SLACKS = (0.35, 0.18), (2, 0.6), (1.5, 0.6), (5, 0.6)
_ORDERS, _PLANES, _NEIGHBOURS = 24, 24, 3
_AT_ONCE = 4096


def duplicate_groups(paths: Sequence[str]) -> np.ndarray:
    """For each image, the position of the first that shows the same picture. An unreadable image is like no other."""
    distinct = list(dict.fromkeys(paths))
    thumbnails, positions = np.empty((len(distinct), _LENGTH), np.float32), {}
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        made = chain.from_iterable(pool.map(_thumbnails, batched(distinct, 16, strict=False), buffersize=64))
        for index, thumbnail in enumerate(track(made, "Comparing images", len(distinct))):
            thumbnails[index], positions[distinct[index]] = thumbnail, index
    groups = group_thumbnails(thumbnails)[[positions[path] for path in paths]]
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[inverse]


def same_picture(first: str, second: str) -> bool:
    return bool(_alike(*np.array(_thumbnails([first, second]), np.float32)[:, None])[0])


def group_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """For each row, the first that a chain of alike rows leads to."""
    groups = np.arange(len(thumbnails))
    for first, second in _candidates(thumbnails):
        apart = groups[first] != groups[second]
        first, second = first[apart], second[apart]
        alike = np.zeros(len(first), bool)
        for start in range(0, len(first), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            alike[part] = _alike(thumbnails[first[part]], thumbnails[second[part]])
        groups = join_groups(groups, first[alike], second[alike])
    return groups


def join_groups(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`groups`, each known by its first member, once every `first` is in one with its `second`."""
    groups = groups.copy()
    while (groups[first] != groups[second]).any():
        one, other = groups[first], groups[second]
        np.minimum.at(groups, np.maximum(one, other), np.minimum(one, other))
        while (groups != (higher := groups[groups])).any():
            groups = higher
    return groups


def _candidates(thumbnails: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs that may be alike: a fixed number for each image, however much the images resemble one another.

    Random planes through the middle of the set give each image a code, whose bits alike images mostly share. So they
    are neighbours when sorted by it, under one set of planes or another.
    """
    readable = np.flatnonzero(~np.isnan(thumbnails[:, 0]))
    if len(readable) < 2:
        return
    points, random = thumbnails[readable], np.random.default_rng(0)
    points[:, :_GREYS] -= 0.75 * points[:, :_GREYS].mean(1, keepdims=True)  # exposure counts for less than shape
    for _ in range(_ORDERS):
        heights = points @ random.standard_normal((_LENGTH, _PLANES + 1), np.float32)
        codes = (heights[:, 1:] > heights[:, 1:].mean(0)) @ (1 << np.arange(_PLANES))
        order = readable[np.lexsort((heights[:, 0], codes))]
        for step in range(1, _NEIGHBOURS + 1):
            yield order[:-step], order[step:]


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of rows, whether they agree in shape, exposure and colour."""
    contrast, change = np.minimum(first[:, :_GREYS].std(1), second[:, :_GREYS].std(1)), first - second
    exposure = change[:, :_GREYS].mean(1)
    shape = change[:, :_GREYS] - exposure[:, None]
    differences = shape.std(1), abs(shape).max(1), abs(exposure), abs(change[:, _GREYS:]).max(1)
    slacks = (levels + share * contrast for levels, share in _SLACKS)
    return np.all([difference <= slack for difference, slack in zip(differences, slacks, strict=True)], 0)


def _thumbnails(paths: Sequence[str]) -> list[np.ndarray]:
    """Each image's brightness and then its colour, or NaN."""
    rows = []
    for path in paths:
        try:
            small = read_shrunk(path, (_SIDE, _SIDE), 3).convert("YCbCr")
        except InputError:
            rows.append(np.full(_LENGTH, np.nan))
        else:
            rows.append(np.append(np.asarray(small)[..., 0], np.asarray(small.reduce(_SIDE // _COLOUR_SIDE))[..., 1:]))
    return rows
