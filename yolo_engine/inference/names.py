"""A model's class names, and the classes that a caller picks from them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

import numpy as np

from yolo_engine.darknet import Architecture, read_names
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

Names = PathLike | Sequence[str] | Mapping[int, str]
Classes = Iterable[str | int] | str | int | None


def class_names(architecture: Architecture, names: Names | None) -> tuple[str, ...]:
    """The given names, or else those of a class tree, or the class numbers. A map picks from the tree's names."""
    count = architecture.classes or architecture.class_scores
    tree, nodes = architecture.tree, architecture.heads[-1].nodes if architecture.heads else ()
    names = tree.names if tree and names is None else names
    if names is None:
        return tuple(map(str, range(count)))
    if isinstance(names, Mapping):
        if set(names) != set(range(len(names))):
            raise InputError(f"the keys of names must be the class ids, 0 to {count - 1}")
        names = [names[class_id] for class_id in range(len(names))]
    origin, listed = (names, read_names(names)) if isinstance(names, str | os.PathLike) else ("names", names)
    if tree and nodes and len(listed) == len(tree):
        listed = [listed[node] for node in nodes]
    if len(listed) != count:
        raise InputError(
            f"{origin} lists {len(listed)} names, but {architecture.path} has {count} classes; "
            "give the names that the model was trained with, one for each class"
        )
    return tuple(listed)


def split_classes(texts: Iterable[str] | None, names: Sequence[str]) -> list[str] | None:
    """The classes in what a user typed. Commas part them, unless they belong to one of `names`."""
    lists = ([text] if text in names else text.split(",") for text in texts or ())
    return [name.strip() for listed in lists for name in listed] or None


def class_mask(names: Sequence[str], classes: Classes) -> np.ndarray | None:
    """True for each class that is picked. Text is a name or, where no class has that name, an id."""
    if classes is None:
        return None
    mask = np.zeros(len(names), bool)
    for picked in [classes] if isinstance(classes, str) or not isinstance(classes, Iterable) else classes:
        text = str(picked)
        if isinstance(picked, str) and text in names:
            mask |= [name == text for name in names]
        elif text.isdecimal() and int(text) < len(names):
            mask[int(text)] = True
        else:
            close = get_close_matches(text.lower(), names, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"give a name, or an id from 0 to {len(names) - 1}"
            raise InputError(f"this model has no class {picked!r}; {advice}")
    return mask
