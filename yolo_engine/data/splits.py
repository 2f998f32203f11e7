"""The names by which datasets call their splits."""

import re
from collections.abc import Iterable
from pathlib import Path

from yolo_engine.data.paths import names_in

_SPELLINGS = re.compile(
    r"(?:(?P<trainval>train[-_ +]?val)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:ate|ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?:\d*|[-_ ]?(?:set|data))",
    re.IGNORECASE,
)
_ALSO_VALIDATION = ("dev", "eval", "evaluation", "minival")  # a folder of such a name may hold anything


def split_role(name: str) -> str | None:
    """`train`, `trainval`, `val` or `test`, for a name that means one in any case or spelling."""
    return found.lastgroup if (found := _SPELLINGS.fullmatch(name)) else None


def splits_for(role: str, names: Iterable[str]) -> list[str]:
    """Those of a dataset's splits that play `role`, the plainest name first."""
    names = list(names)
    found = sorted((name for name in names if split_role(name) == role), key=lambda name: name != role)
    return found or [name for name in names if role == "val" and name.lower() in _ALSO_VALIDATION]


def split_folders(folder: Path) -> list[Path]:
    """The subfolders that are named like a split, and are not empty."""
    places = (folder / name for name in sorted(filter(_SPELLINGS.fullmatch, names_in(folder))))
    return [place for place in places if names_in(place)]
