"""Finding the files that a dataset mentions."""

# Images are handled as strings: pathlib would double the time taken over a large dataset.
# ruff: noqa: PTH100, PTH109, PTH111, PTH117, PTH118, PTH122

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from yolo_engine.data.limits import MAX_LARGE_FILE, refuse_large
from yolo_engine.errors import notice
from yolo_engine.files import read_text, visible_files
from yolo_engine.media.gallery import is_annotated
from yolo_engine.media.images import IMAGE_SUFFIXES

SPLIT_NAME = re.compile(r"(train|trainval|val|valid|validation|test)\d*", re.IGNORECASE)
_NAMES_FILES = ("classes.txt", "_darknet.labels", "labels.txt")


class Resolver:
    """Resolves the relative paths written in one file.

    Darknet reads them from its working folder, which is nearly always the file's folder or one above it. So those
    are tried, nearest first, and then the working folder. Last comes the path without its first folder, since CVAT
    writes a `data/` and Roboflow a `../` that their archives lack.
    """

    def __init__(self, folder: Path, exists: Callable[[str], bool] = os.path.exists) -> None:
        folder = Path(os.path.abspath(folder))
        self._folder = str(folder)
        self._bases = [self._folder, *map(str, folder.parents), os.getcwd()]
        self._exists = exists

    def __call__(self, written: str) -> str:
        """The path found or, failing that, the likeliest one."""
        written = written.strip('"').replace("\\", "/")
        written = written if "\0" in written else os.path.expanduser(written)
        for index, base in enumerate(self._bases):
            if self._exists(path := os.path.normpath(os.path.join(base, written))):
                self._bases.insert(0, self._bases.pop(index))  # a list's other lines will start from here too
                return path
        shortened = os.path.normpath(os.path.join(self._folder, written.partition("/")[2] or written))
        if not os.path.isabs(written) and self._exists(shortened):
            return shortened
        return os.path.normpath(os.path.join(self._bases[0], written))


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """A text file's lines that are not blank, stripped, with their numbers."""
    refuse_large(path, MAX_LARGE_FILE)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip():
            yield number, line


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def images_under(folder: str | Path, labelled: Callable[[str], object]) -> list[str]:
    """The images in a folder and below, sorted. Links are followed once.

    Hidden files and folders are left out, and so are pictures that `detect` drew, unless they are `labelled`:
    they would pass for background.
    """
    found = list(filter(is_image, visible_files(os.path.abspath(folder), set())))
    originals = [image for image in found if labelled(image) or not is_annotated(Path(image))]
    if len(originals) < len(found):
        notice(f"{folder}: leaving out {len(found) - len(originals)} picture(s) that `detect` drew")
    return sorted(originals)


def split_folders(folder: Path) -> list[Path]:
    """The subfolders that are named like a split."""
    return [place for place in visible(folder, "*") if SPLIT_NAME.fullmatch(place.name) and place.is_dir()]


def visible(folder: Path, pattern: str) -> list[Path]:
    """The matches in `folder`, sorted, less hidden ones such as macOS's `._` files."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def names_file_in(*folders: Path) -> Path | None:
    """The first folder's only .names file, or its class list under a name that labelling tools use."""
    for folder in folders:
        only = found if len(found := visible(folder, "*.names")) == 1 else []
        for path in (*only, *(folder / name for name in _NAMES_FILES)):
            if path.is_file():
                return path
    return None
