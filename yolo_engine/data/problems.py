"""What is wrong with a dataset, and how to say so briefly."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from yolo_engine.errors import InputError

_LINES_SHOWN = 10
_PARTICULARS = re.compile(r", found .*|\S*[/\\]\S*|\d+")  # a quoted row, a path or a number


class Problem(NamedTuple):
    """Something wrong at `where`, a file and line. A `fatal` one stops every command but `check`."""

    where: str
    message: str
    fatal: bool = True

    @classmethod
    def from_error(cls, error: Exception, file: str) -> Problem:
        """The problem that an error about `file` describes, without saying the file's name twice."""
        found = re.match(rf"({re.escape(file)}(?::\d+)?): (.*)", str(error), re.DOTALL)
        return cls(found[1], found[2]) if found else cls(file, str(error))

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


def condense(problems: Sequence[Problem], most_alike: int) -> list[Problem]:
    """Where more than `most_alike` problems differ only in their particulars, the first stands for all."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.fatal, _PARTICULARS.sub("", problem.message)].append(problem)
    condensed = []
    for alike in kinds.values():
        counted = alike[0]._replace(message=f"{alike[0].message} (the first of {len(alike)} like it)")
        condensed += [counted] if len(alike) > most_alike else alike
    return condensed


def listing(problems: Sequence[Problem]) -> str:
    """A few lines for a message."""
    lines = list(map(str, condense(problems, 3)))
    if len(lines) > _LINES_SHOWN:
        lines[_LINES_SHOWN:] = [f"and {len(lines) - _LINES_SHOWN} more; `yolo-engine check` lists them all"]
    return "\n".join(lines)


def refuse(problems: Sequence[Problem]) -> None:
    """Raise if any problem is fatal."""
    if fatal := [problem for problem in problems if problem.fatal]:
        raise InputError(listing(fatal))
