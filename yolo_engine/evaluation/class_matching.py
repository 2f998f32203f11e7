"""Matching a model's classes to a dataset's, and which classes resemble one another."""

from collections.abc import Sequence

import numpy as np

from yolo_engine.data.classes import are_numbers, by_name, canonical, match_names, some
from yolo_engine.errors import InputError, notice

_SIMILAR = (
    {"airplane", "bicycle", "boat", "bus", "car", "motorcycle", "train", "truck"},
    {"bear", "bird", "cat", "cow", "dog", "elephant", "giraffe", "horse", "person", "sheep", "zebra"},
    {"bed", "bench", "chair", "couch", "diningtable"},
)


def similarity_groups(names: Sequence[str]) -> np.ndarray:
    """A number for each class, shared by vehicles, by animals and by furniture. Any other class has its own."""
    groups = {name: -1 - group for group, members in enumerate(_SIMILAR) for name in members}
    return np.array([groups.get(canonical(name), number) for number, name in enumerate(names)])


def match_classes(model: Sequence[str], dataset: Sequence[str] | int) -> tuple[Sequence[str], np.ndarray]:
    """The names to score under, and for each of the model's classes its number among them, or -1.

    `dataset` is a count if the dataset names no classes.
    """
    if isinstance(dataset, int) or (are_numbers(dataset) and not by_name(model, dataset)):
        if not are_numbers(model):
            notice("the dataset names no classes, so they are matched by number")
        return model, np.arange(len(model))
    if by_name(model, dataset):
        numbers = match_detected(model, dataset)
        matched = set(numbers.tolist())
        if absent := [name for number, name in enumerate(dataset) if number not in matched]:
            notice(f"the model lacks these classes, so their objects count as missed: {some(absent)}")
        return dataset, numbers
    if len(model) != len(dataset):
        raise InputError(
            f"the model has {len(model)} classes and no names, and the dataset has {len(dataset)}; "
            "give the model's names with --names"
        )
    notice("the model names no classes, so they are matched by number")
    return dataset, np.arange(len(model))


def match_detected(detected: Sequence[str], dataset: Sequence[str]) -> np.ndarray:
    """Each detected name's number in the dataset, or -1. Refuses if the two share no class."""
    numbers = match_names(detected, dataset)
    unknown = [name for name, number in zip(detected, numbers, strict=True) if number < 0]
    if unknown and len(unknown) == len(detected):
        raise InputError(
            f"no detected class ({some(detected)}) is among the dataset's ({some(dataset)}); give both the same names"
        )
    if unknown:
        notice(f"the dataset lacks these classes, so their detections are left out: {some(unknown)}")
    return numbers
