"""Saving annotated pictures and videos so that they replace nothing but earlier ones of the same source.

Each carries a mark with a hash of its source's path: a comment in a JPEG, a last `free` box in an MP4. That tells it
from a user's own file wherever it lies, both when a folder is searched for inputs and when a name is chosen.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, draft_beside, visible_files
from yolo_engine.media.feeds import Feed
from yolo_engine.media.images import save_jpeg
from yolo_engine.writing import PLOT_MARK, Kind, numbered, publish

_MARK = b"Annotated by yolo-engine, source "
_MARK_REACH = 96  # bytes from a file's start or end; in a JPEG the comment follows the 20-byte JFIF header
_STEM_BYTES = 220  # leaves room for our endings within the usual 255
_HASH_LENGTH = 16

ANNOTATED = Kind("an annotated copy", _MARK)


class Gallery:
    """An output folder that mirrors the layout of `sources` below their common parent."""

    def __init__(self, folder: Path, sources: Sequence[Path | Feed]) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; give a folder for the outputs")
        self.folder = folder
        files = [source for source in sources if isinstance(source, Path)]
        self._root = os.path.commonpath([_absolute(file).parent for file in files]) if files else ""
        self._taken = {_key(file) for file in files}
        self._earlier_crops: dict[bytes, list[Path]] = defaultdict(list)

    def mirror(self, source: Path | Feed) -> Path:
        """The source's own name, at its place in the folder."""
        return self.folder / self._relative(source)

    def reserve(self, source: Path | Feed, suffix: str = ".jpg") -> Path:
        """Choose where the picture of `source` goes: NAME.jpg or, if that is something else's, NAME-2.jpg and so on."""
        wanted = self.mirror(source)
        path = self._first_free(wanted.parent, wanted.stem if isinstance(source, Path) else wanted.name, suffix, source)
        self._taken.add(_key(path))
        return path

    def save_crop(self, crop: Image.Image, source: Path | Feed, subfolder: str, ending: str) -> Path:
        """Save one of many pictures of `source`. The name holds its suffix, so no other wants it."""
        wanted = self.folder / subfolder / self._relative(source)
        path = self._first_free(wanted.parent, wanted.name, f"{ending}.jpg", source)
        return save_annotated(crop, path, source, tag=self._crop_tag(path))

    def remove_earlier_crops(self, source: Path | Feed, but: Sequence[Path]) -> None:
        """Delete what an earlier run cut from a file, unless it has been moved since, or is an input."""
        for path in self._earlier_crops.pop(_mark(source), ()) if isinstance(source, Path) else ():
            if path not in but and _key(path) not in self._taken:
                path.unlink(missing_ok=True)

    def find_earlier_crops(self) -> None:
        for path in map(Path, visible_files(self.folder, set()) if self.folder.is_dir() else ()):
            _, mark, rest = _marked_part(path).partition(_MARK) if path.suffix == ".jpg" else (b"",) * 3
            if mark and rest.startswith(self._crop_tag(path), _HASH_LENGTH):
                self._earlier_crops[mark + rest[:_HASH_LENGTH]].append(path)

    def _crop_tag(self, path: Path) -> bytes:
        return b" " + _hash(path.relative_to(self.folder))

    def _relative(self, source: Path | Feed) -> Path:
        return Path(source.file_name) if isinstance(source, Feed) else _absolute(source).relative_to(self._root)

    def _first_free(self, folder: Path, stem: str, ending: str, source: Path | Feed) -> Path:
        while len(os.fsencode(stem)) > _STEM_BYTES:
            stem = stem[:-1]
        free = (path for path in numbered(folder / f"{stem}{ending}") if _key(path) not in self._taken)
        return next(path for path in free if not os.path.lexists(path) or may_replace(path, source))


def may_replace(path: Path, source: PathLike | Feed, named: bool = False) -> bool:
    """Whether `path` is an earlier copy of `source` or, where the user `named` this very file, any annotated one.

    A recording of a feed replaces nothing, since the earlier one could not be made again.
    """
    if named and path.is_file() and not path.stat().st_size:
        return True
    return not isinstance(source, Feed) and (_MARK if named else _mark(source)) in _marked_part(path)


def save_annotated(
    picture: Image.Image, path: Path, source: PathLike | Feed, named: bool = False, tag: bytes = b""
) -> Path:
    """Write the annotated `picture` of `source`, with its mark: as `path`, or beside it if that is taken."""
    with draft_beside(path) as draft:
        save_jpeg(picture, draft, _mark(source) + tag)
        return publish(draft, numbered(path), replace=may_replace(path, source, named))


def video_mark(source: PathLike | Feed) -> bytes:
    """An MP4 box that players skip, to end the annotated video of `source`."""
    mark = _mark(source)
    return (8 + len(mark)).to_bytes(4, "big") + b"free" + mark


def is_annotated(path: Path) -> bool:
    """Whether this file is a picture, crop, video or plot that we drew."""
    part = _marked_part(path) if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".mp4") else b""
    return _MARK in part or PLOT_MARK.encode() in part


def _absolute(path: PathLike) -> Path:
    """With no `..` left, and with links not followed, so that a picture is named as the user named its source."""
    return Path(os.path.normpath(Path(path).absolute()))


def _key(path: Path) -> str:
    """Equal for two spellings of one file, also where the file system ignores case."""
    return os.path.realpath(path).casefold()


def _mark(source: PathLike | Feed) -> bytes:
    return _MARK + _hash(str(source) if isinstance(source, Feed) else _absolute(source))


def _hash(name: PathLike) -> bytes:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:_HASH_LENGTH].encode()


def _marked_part(path: Path) -> bytes:
    """The part of a file that would hold our mark. Empty if it cannot be read."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb", buffering=0) as file:
            if path.suffix.lower() == ".mp4":
                file.seek(-_MARK_REACH, os.SEEK_END)
            return file.read(_MARK_REACH)
    except OSError:
        return b""
