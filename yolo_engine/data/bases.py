"""Choosing the one folder from which all the relative paths in a file start."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH100, PTH109, PTH110, PTH111, PTH112, PTH117, PTH118, PTH120

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from yolo_engine.data.label_files import has_labelled_images
from yolo_engine.errors import InputError

FOLDER_DESCRIPTIONS = ("data.yaml", "dataset.yaml")  # each describes the folder that it lies in
_SAMPLE = 200  # paths tried from each base


class Base(NamedTuple):
    """A folder that paths start from, once `prefix` is taken off them."""

    folder: str
    prefix: str = ""

    @classmethod
    def at(cls, folder: str | Path, prefix: str = "") -> Base:
        return cls(os.path.abspath(folder), prefix)

    def resolve(self, written: str) -> str:
        return os.path.normpath(os.path.join(self.folder, _clean(written).removeprefix(self.prefix)))


def _clean(written: str) -> str:
    written = written.strip('"').replace("\\", "/").removeprefix("./")
    return written if "\0" in written else os.path.expanduser(written)


class BaseChooser:
    """Tries the paths `written` in `file` from several bases. A base fits if any of them `exists` from there."""

    def __init__(self, file: Path, written: Iterable[str], exists: Callable[[str], object] = os.path.exists) -> None:
        relative = [path for path in map(_clean, written) if not os.path.isabs(path) and "\0" not in path]
        self._file, self._exists = file, exists
        self._written = relative[:: len(relative) // _SAMPLE + 1]
        self._found: dict[Base, dict[str, str]] = {}

    def choose(
        self, own: Sequence[Base] = (), *, working_folder_first: bool = False, or_working_folder: bool = False
    ) -> Base:
        """The base for the whole file.

        The dataset's own folder comes first: the file's, also with CVAT's `data/` taken off, and any `own` bases.
        If nothing is there, the nearest folder above that fits and the working folder are tried. With
        `or_working_folder` the file is of a kind that Darknet reads from the working folder, so that is a rival
        even when the file's folder fits.
        """
        folder, working = Base.at(self._file.parent), Base(os.getcwd())
        own = [*own, folder, folder._replace(prefix="data/")]
        if not self._written:
            return own[0]
        if working_folder_first and self.found(working):
            return working
        if best := self.best(own):
            if or_working_folder and best == folder and len(self.found(working)) >= len(self.found(best)):
                self.best([best, working])
            if len(self.found(best)) == len(self._written):
                return best
            outside = self._outside(working, or_working_folder)
            wider = (base for base in outside if self.found(base).items() > self.found(best).items())
            return next(wider, best)  # which finds the very same files, and more
        if holder := next(filter(self.has_folders, own), None):  # the files are missing, not elsewhere
            return holder
        renamed = folder._replace(prefix=self._written[0].partition("/")[0] + "/")  # paths begin with its old name
        return self.best(self._outside(working, or_working_folder)) or self.best([renamed]) or own[0]

    def best(self, bases: Iterable[Base]) -> Base | None:
        """The base that finds the most, if any fits. Raises if two of them find different files for one path."""
        fitting = [base for base in dict.fromkeys(bases) if self.found(base)]
        for first, second in combinations(fitting, 2):
            for written, path in self.found(first).items():
                if self.found(second).get(written, path) != path:
                    raise InputError(
                        f"{self._file}: {written} could be {first.resolve(written)} or {second.resolve(written)}; "
                        "write the path in full, or run from the folder that it starts from"
                    )
        return max(fitting, key=lambda base: len(self.found(base)), default=None)

    def found(self, base: Base) -> dict[str, str]:
        """The real path of each written one that exists from `base`."""
        if base not in self._found:
            paths = {written: base.resolve(written) for written in self._written}
            self._found[base] = {key: os.path.realpath(path) for key, path in paths.items() if self._exists(path)}
        return self._found[base]

    def has_folders(self, base: Base) -> bool:
        """Whether a subfolder that the paths lead into is there."""
        folders = {os.path.dirname(base.resolve(written)) for written in self._written}
        return any(folder.startswith(base.folder + os.sep) and os.path.isdir(folder) for folder in folders)

    @cached_property
    def is_among_images(self) -> bool:
        """Whether the file's folder holds labelled images, as an export does and a folder of settings does not."""
        return has_labelled_images(self._file.parent)

    def _outside(self, working: Base, is_darknets: bool) -> list[Base]:
        """The nearest folder above that fits and the working folder, unless they are another dataset's.

        That shows in another file of this one's name, or in paths that pass by the labelled images beside this one.
        """
        inside = os.path.realpath(self._file.parent) + os.sep

        def fits(base: Base) -> bool:
            found = self.found(base).values()
            if not found or any(path.startswith(inside) for path in found) or (base == working and is_darknets):
                return bool(found)
            if os.path.exists(os.path.join(base.folder, self._file.name)):
                return False
            return (base == working and self._file.name.lower() not in FOLDER_DESCRIPTIONS) or not self.is_among_images

        above = (Base(str(folder)) for folder in Path(os.path.abspath(self._file)).parents[1:])
        return [base for base in (next(filter(fits, above), None), working) if base and fits(base)]
