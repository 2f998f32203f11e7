"""Saving annotated pictures so that they replace nothing but earlier pictures of the same image.

Each carries a JPEG comment with a hash of its source's path. That tells it from a user's own photograph wherever it
lies, both when a folder is searched for inputs and when a name is chosen.
"""

import hashlib
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.files import atomic_path

_MARK = b"Annotated by yolo-engine, source "
_JPEG_MAX_SIDE = 65_500


class Gallery:
    """An output folder that mirrors the layout of `sources` below their common parent."""

    def __init__(self, folder: Path, sources: Sequence[Path]) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; give a folder for the pictures with --out")
        self.folder = folder
        self._root = os.path.commonpath([_absolute(source).parent for source in sources])
        self._taken = {_key(source) for source in sources}

    def reserve(self, source: Path) -> Path:
        """Choose where the picture of `source` goes: NAME.jpg or, if that is something else's, NAME-2.jpg and so on."""
        wanted = self.folder / _absolute(source).relative_to(self._root)
        paths = (wanted.with_name(f"{wanted.stem}{f'-{n}' if n > 1 else ''}.jpg") for n in count(1))
        path = next(path for path in paths if self._is_free(path, source))
        self._taken.add(_key(path))
        return path

    def _is_free(self, path: Path, source: Path) -> bool:
        return _key(path) not in self._taken and (not os.path.lexists(path) or _comment(source) in _head(path))


def save_annotated(picture: Image.Image, path: Path, source: Path) -> None:
    """Write the annotated `picture` of `source`. One too long for JPEG is shrunk, in place, to fit."""
    picture.thumbnail((_JPEG_MAX_SIDE, _JPEG_MAX_SIDE))
    with atomic_path(path) as draft:
        picture.save(draft, "JPEG", quality=90, comment=_comment(source))


def is_annotated(path: Path) -> bool:
    """Whether `save_annotated` wrote this file."""
    return path.suffix == ".jpg" and _MARK in _head(path)


def _absolute(path: Path) -> Path:
    """With no `..` left, and with links not followed, so that a picture is named as the user named its source."""
    return Path(os.path.normpath(path.absolute()))


def _key(path: Path) -> str:
    """Equal for two spellings of one file, also where the file system ignores case."""
    return os.path.realpath(path).casefold()


def _comment(source: Path) -> bytes:
    return _MARK + hashlib.sha256(os.fsencode(_absolute(source))).hexdigest()[:16].encode()


def _head(path: Path) -> bytes:
    """Enough of a file to hold our comment, which follows the 20-byte JFIF header. Empty if it cannot be read."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb", buffering=0) as file:
            return file.read(96)
    except OSError:
        return b""
