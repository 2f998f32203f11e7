"""Matching a model's classes to a dataset's, and which classes resemble one another."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from yolo_engine.errors import InputError, notice

# Darknet's coco.names keeps VOC's words for four of COCO's classes. Two more differ only by a space.
_OLDER_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_SIMILAR = (
    {"airplane", "bicycle", "boat", "bus", "car", "motorcycle", "train", "truck"},
    {"bear", "bird", "cat", "cow", "dog", "elephant", "giraffe", "horse", "person", "sheep", "zebra"},
    {"bed", "bench", "chair", "couch", "diningtable"},
)


def canonical(name: str) -> str:
    """A name without its case, spaces, hyphens, underscores or older spelling."""
    plain = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
    return _OLDER_SPELLINGS.get(plain, plain)


def similarity_groups(names: Sequence[str]) -> np.ndarray:
    """A number for each class, shared by vehicles, by animals and by furniture. Any other class has its own."""
    groups = {name: -1 - group for group, members in enumerate(_SIMILAR) for name in members}
    return np.array([groups.get(canonical(name), number) for number, name in enumerate(names)])


def are_numbers(names: Sequence[str]) -> bool:
    """Whether these only stand in for names that nobody gave."""
    return all(name == str(number) for number, name in enumerate(names))


def match_classes(model: Sequence[str], dataset: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
    """The names to score under, and for each of the model's classes its number among them, or -1."""
    if list(model) == list(dataset):
        return dataset, np.arange(len(model))
    if not are_numbers(model) and not are_numbers(dataset):
        numbers = match_names(model, dataset)
        matched = set(numbers.tolist())
        if absent := [name for number, name in enumerate(dataset) if number not in matched]:
            notice(f"the model lacks these classes, so their objects count as missed: {_some(absent)}")
        return dataset, numbers
    if not are_numbers(dataset) and len(model) != len(dataset):
        raise InputError(
            f"the model has {len(model)} classes and no names, and the dataset has {len(dataset)}; "
            "give the model's names with --names"
        )
    if not (are_numbers(model) and are_numbers(dataset)):
        notice(f"the {'model' if are_numbers(model) else 'dataset'} names no classes, so they are matched by number")
    return (model if are_numbers(dataset) else dataset), np.arange(len(model))


def match_names(detected: Sequence[str], dataset: Sequence[str]) -> np.ndarray:
    """Each detected name's number in the dataset, or -1. An exact match beats another spelling."""
    exact = {name: number for number, name in enumerate(dataset)}
    loose = {canonical(name): number for number, name in enumerate(dataset)}
    numbers = np.array([exact.get(name, loose.get(canonical(name), -1)) for name in detected], np.int64)
    unknown = [name for name, number in zip(detected, numbers, strict=True) if number < 0]
    if unknown and len(unknown) == len(detected):
        raise InputError(
            f"no detected class ({_some(detected)}) is among the dataset's ({_some(dataset)}); give both the same names"
        )
    if unknown:
        notice(f"the dataset lacks these classes, so their detections are left out: {_some(unknown)}")
    return numbers


def _some(names: Sequence[str], limit: int = 8) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
