"""The one rule by which class numbers cross from one list of classes to another: by name, or not at all."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from yolo_engine.errors import InputError, notice

# Darknet's coco.names keeps VOC's words for four of COCO's classes. Two more differ only by a space.
_OLDER_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def canonical(name: str) -> str:
    """A name without its case, spaces, hyphens, underscores or older spelling."""
    plain = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
    return _OLDER_SPELLINGS.get(plain, plain)


def join_spellings(used: Iterable[str], declared: Sequence[str] = ()) -> dict[str, str]:
    """For each name typed into labels, its class's name: `dog` for `Dog`, `stop_sign` for `stop sign`.

    A `declared` spelling leads, or else the first in lower case. Single letters, and declared names, stay apart.
    """

    def key(name: str) -> str:
        return name if len(name) == 1 else re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", "", name.casefold())

    names = sorted(set(used).difference(declared), key=lambda name: (name != name.lower(), name))
    leaders = {key(name): name for name in reversed([*declared, *names])}
    joined = {name: leaders[key(name)] for name in names}
    if changes := [f"{name!r} as {leader!r}" for name, leader in joined.items() if name != leader]:
        notice(f"other spellings of a class count as that class: {some(changes)}")
    return {name: name for name in declared} | joined


def are_numbers(names: Sequence[str]) -> bool:
    """Whether these only stand in for names that nobody gave."""
    return all(name == str(number) for number, name in enumerate(names))


def map_classes(
    source: Sequence[str] | int,
    target: Sequence[str] | int,
    source_owner: object = "the model",
    target_owner: object = "the dataset",
    *,
    needed: Iterable[int] | None = None,
) -> np.ndarray:
    """For each class of `source`, its number in `target`, or -1 if it has none there.

    Classes are matched by name. Only where a side has no names (it is a count, or "0", "1" and so on) do they keep
    their numbers. Raises `InputError`, naming both owners, if one of the `needed` classes of `source` has no match.
    By default all are needed.
    """
    names = [str(number) for number in range(source)] if isinstance(source, int) else source
    if by_name(source, target):
        assert not isinstance(target, int)
        numbers, offer = match_names(names, target), f"has {some(target)}"
    else:
        count = target if isinstance(target, int) else len(target)
        numbers, offer = np.arange(len(names)), f"has only {count} classes"
        numbers[count:] = -1
    wanted = range(len(names)) if needed is None else sorted(set(needed))
    if lacking := [names[number] for number in wanted if numbers[number] < 0]:
        raise InputError(
            f"{source_owner} has classes that {target_owner} lacks: {some(lacking)}. "
            f"{target_owner} {offer}; give both the same names"
        )
    return numbers


def by_name(source: Sequence[str] | int, target: Sequence[str] | int) -> bool:
    """Whether both sides have names. "0", "1" and "2" are names if the other side has digits in another order."""
    if isinstance(source, int) or isinstance(target, int):
        return False
    return not (are_numbers(source) or are_numbers(target)) or all(map(str.isdecimal, (*source, *target)))


def match_names(source: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """Each name's number in `target`, or -1. Another spelling matches only a class that no exact name has taken."""
    exact, loose, written = defaultdict(list), defaultdict(list), set(source)
    for number, name in enumerate(target):
        exact[name].append(number)
        if name not in written:
            loose[canonical(name)].append(number)
    numbers = np.full(len(source), -1)
    for number, name in enumerate(source):
        if number < len(target) and target[number] == name:  # which also tells two classes of one name apart
            numbers[number] = number
        elif rivals := exact.get(name) or loose.get(canonical(name)):
            if len(rivals) > 1:
                raise InputError(f"the class {name!r} could be class {rivals[0]} or {rivals[1]}; rename one of them")
            numbers[number] = rivals[0]
    return numbers


def some(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
