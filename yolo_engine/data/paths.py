"""Looking through a dataset's folders and lists."""

# Images are handled as strings: pathlib would double the time taken over a large dataset.
# ruff: noqa: PTH100, PTH122

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from yolo_engine.data.limits import MAX_LARGE_FILE, refuse_large
from yolo_engine.errors import notice
from yolo_engine.files import read_text, visible_files
from yolo_engine.media.gallery import is_annotated
from yolo_engine.media.images import IMAGE_SUFFIXES


@dataclass(frozen=True)
class Location:
    """The file or folder that a user gave as a dataset."""

    path: Path
    working_folder_first: bool = False  # for the relative paths in it, as Darknet's command lines need

    @cached_property
    def suffix(self) -> str | None:
        """A file's suffix in lower case, or None for a folder."""
        return None if self.path.is_dir() else self.path.suffix.lower()

    @cached_property
    def files(self) -> list[str]:
        """All that a folder holds, listed once for every format that looks."""
        return files_under(self.path)

    @cached_property
    def by_suffix(self) -> dict[str, list[str]]:
        """`files` under their suffixes in lower case."""
        files = defaultdict(list)
        for file in self.files:
            files[file[file.rfind(".") :].lower()].append(file)
        return files


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """A text file's lines that are not blank, stripped, with their numbers."""
    refuse_large(path, MAX_LARGE_FILE)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip():
            yield number, line


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def without_suffix(path: str) -> str:
    return os.path.splitext(path)[0]


def files_under(folder: str | Path) -> list[str]:
    """The files in a folder and below that are not hidden, sorted, with absolute paths. Links are followed once."""
    return sorted(visible_files(os.path.abspath(folder), set()))


def originals(files: Iterable[str], labelled: Callable[[str], object]) -> list[str]:
    """The images among `files`, less those that we drew, which would pass for background unless `labelled`."""
    kept: list[str] = []
    drawn: list[str] = []
    for image in filter(is_image, files):
        (kept if labelled(image) or not is_annotated(Path(image)) else drawn).append(image)
    if drawn:
        notice(f"leaving out {len(drawn)} picture(s) that yolo-engine drew, such as {drawn[0]}")
    return kept


def names_in(folder: str | Path) -> list[str]:
    """What a folder holds, less hidden files such as macOS's `._`. Nothing if it cannot be listed."""
    try:
        return [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
    except OSError:
        return []


def visible(folder: Path, pattern: str) -> list[Path]:
    """The paths below `folder` that match in any case, sorted. Unlike `Path.glob`, it is quick among many images."""
    first, _, rest = pattern.partition("/")
    names = sorted(filter(re.compile(fnmatch.translate(first), re.IGNORECASE).match, names_in(folder)))
    return [path for name in names for path in (visible(folder / name, rest) if rest else [folder / name])]
