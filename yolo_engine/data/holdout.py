"""Choosing a validation split for a dataset that has none."""

import re
from collections import Counter

import numpy as np

from yolo_engine.data.classes import some
from yolo_engine.data.dataset import Dataset
from yolo_engine.data.duplicates import duplicate_groups, join_groups
from yolo_engine.errors import InputError, notice

_ATTEMPTS = 8  # at giving every class to both sides
_FOOTAGE = 20  # more alike images than this are taken for the frames of a video
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")  # follows the name of the picture that was augmented


def hold_out(dataset: Dataset, fraction: float = 0.2, seed: int = 0) -> np.ndarray:
    """The indices of about `fraction` of the images, ascending, to validate on. None if no object can be spared.

    Near-duplicates stay together. Every class is trained on, and is validated on too if it is in more than one
    picture. The same images, labels and `seed` give the same choice wherever the dataset lies.
    """
    if not 0 < fraction < 1:
        raise InputError(f"the share to hold out is between 0 and 1, not {fraction:g}")
    labels, random = dataset.labels, np.random.default_rng(seed)
    groups = _cut_footage(_groups(dataset), fraction)
    classes: dict[int, Counter[int]] = {group: Counter() for group in np.unique(groups).tolist()}
    shown = np.unique(np.column_stack([labels.image_ids, labels.class_ids])[~labels.ignored], axis=0)
    for group, class_id in zip(groups[shown[:, 0]].tolist(), shown[:, 1].tolist(), strict=True):
        classes[group][class_id] += 1

    attempts = []
    for _ in range(_ATTEMPTS):
        order = random.permutation(list(classes)).tolist()
        attempts.append(division := _Division(classes, np.bincount(groups).tolist(), order, fraction))
        if all(len(division.homes[class_id]) == 1 for class_id in division.lacking):
            break
    best = min(attempts, key=lambda division: len(division.lacking))
    if len(best.lacking) == len(best.homes):
        return np.zeros(0, np.int64)
    if best.lacking:
        names = some([dataset.names[class_id] for class_id in best.lacking])
        notice(f"{dataset}: these classes are in too few pictures to be held out, so they are not scored: {names}")
    return np.flatnonzero(np.isin(groups, list(best.held)))


def _groups(dataset: Dataset) -> np.ndarray:
    firsts: dict[str, int] = {}
    origins = [firsts.setdefault(_ROBOFLOW_COPY.sub("", path), index) for index, path in enumerate(dataset.paths)]
    return join_groups(duplicate_groups(dataset.paths), np.arange(len(dataset)), np.array(origins))


def _cut_footage(groups: np.ndarray, fraction: float) -> np.ndarray:
    """A fixed camera's frames may all be alike. Then the last of them are the fairest test that there is."""
    members = np.flatnonzero(groups == np.bincount(groups).argmax())
    if len(members) > max(_FOOTAGE, (1 - fraction / 4) * len(groups)):
        notice(f"{len(members)} of the images look alike, so the last are held out, and their score may be too high")
        last = members[-max(1, round(fraction * len(members))) :]
        groups[last] = last[0]
    return groups


class _Division:
    """Takes groups in `order`: one for each class, then each class's share, rarest first, and then any."""

    def __init__(self, classes: dict[int, Counter[int]], sizes: list[int], order: list[int], fraction: float) -> None:
        self._classes, self._sizes = classes, sizes
        self.homes: dict[int, list[int]] = {}  # each class's groups
        self._images, self._held_images = Counter[int](), Counter[int]()  # of each class
        for group in order:
            self._images.update(classes[group])
            for class_id in classes[group]:
                self.homes.setdefault(class_id, []).append(group)
        self.held: set[int] = set()
        self._room = max(1, round(fraction * sum(sizes)))

        rarest_first = sorted(self.homes, key=self._images.__getitem__)
        for class_id in rarest_first:
            for group in sorted(self.homes[class_id], key=lambda group: max(sizes[group], self._room)):
                if self._held_images[class_id]:
                    break
                self._take(group, at_any_size=True)
        for class_id in rarest_first:
            for group in self.homes[class_id]:
                if self._held_images[class_id] + classes[group][class_id] <= fraction * self._images[class_id]:
                    self._take(group)
        for group in order:
            self._take(group)
        self.lacking = sorted(class_id for class_id in self.homes if not self._held_images[class_id])

    def _take(self, group: int, at_any_size: bool = False) -> None:
        """Unless there is no room for it, or a class would have nothing left to be trained on."""
        classes = self._classes[group]
        if group in self.held or not (at_any_size or self._sizes[group] <= self._room):
            return
        if all(self._held_images[class_id] + count < self._images[class_id] for class_id, count in classes.items()):
            self.held.add(group)
            self._held_images.update(classes)
            self._room -= self._sizes[group]
