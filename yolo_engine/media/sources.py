"""Files, folders and patterns as a list of image files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike
from yolo_engine.media.gallery import is_annotated
from yolo_engine.media.images import IMAGE_SUFFIXES


def find_images(sources: Iterable[PathLike]) -> list[Path]:
    """The image files that `sources` name, in their order, each path once.

    A file is taken whatever it is called. Folders, searched to any depth, and patterns (`*`, `?`, `[]`, `**`) give
    their images in sorted order, without hidden files or pictures that `detect` drew. A source that gives none raises.
    """
    return list(dict.fromkeys(path for source in sources for path in _expand(source)))


def _expand(source: PathLike) -> list[Path]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (Path.expanduser raises on a name such as ~draft.jpg)
    if path.exists() and not path.is_dir():
        return [path]
    matches = [path] if path.is_dir() else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches or not os.fspath(source):
        raise InputError(f"{source}: no such file or folder")
    files = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    images = sorted(file for file in files if file.suffix.lower() in IMAGE_SUFFIXES)
    originals = [image for image in images if not is_annotated(image)]
    if len(originals) < len(images):
        notice(f"{source}: leaving out {len(images) - len(originals)} annotated picture(s) from earlier runs")
    if not originals:
        raise InputError(f"{source}: no images there; looked for {' '.join(sorted(IMAGE_SUFFIXES))}")
    return originals


def _walk(folder: Path) -> Iterator[Path]:
    """Every visible file below `folder`. Links to folders are followed, each real folder once."""
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        if real not in seen:
            seen.add(real)
            yield from (Path(parent, name) for name in files if not name.startswith("."))


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
