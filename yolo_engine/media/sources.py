"""Files, folders, patterns, URLs and camera numbers as a list of things to look at."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, visible_files
from yolo_engine.media.feeds import Feed, redact
from yolo_engine.media.gallery import is_annotated
from yolo_engine.media.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .wmv .asf .flv .mpg .mpeg .vob .ts .mts .m2ts .ogv .mxf .dav .y4m "  # noqa: SIM905
    ".h264 .264 .h265 .265 .hevc .mjpeg .mjpg".split()
)

Source = Path | Feed


def find_images(sources: Iterable[PathLike]) -> list[Path]:
    """The image files that `sources` name, in their order, each path once.

    A file is taken whatever it is called. Folders, searched to any depth, and patterns (`*`, `?`, `[]`, `**`) give
    their images in sorted order, without hidden files or pictures that `detect` drew. A source that gives none raises.
    """
    return list(dict.fromkeys(path for source in sources for path in _expand(source, IMAGE_SUFFIXES)))


def find_sources(sources: Iterable[PathLike]) -> list[Source]:
    """As `find_images`, but with video files, streams and cameras too."""
    found: list[Source] = []
    for source in sources:
        found += [feed] if (feed := Feed.parse(source)) else _expand(source, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    return list(dict.fromkeys(found))


def is_video(source: Source) -> bool:
    return isinstance(source, Feed) or source.suffix.lower() in VIDEO_SUFFIXES


def existing_file(source: PathLike) -> Path:
    if not (path := _home_expanded(source)).exists():
        raise _missing(source)
    return path


def _expand(source: PathLike, suffixes: frozenset[str]) -> list[Path]:
    path = _home_expanded(source)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110  (Path.exists raises on a name that is too long)
        return [path]
    is_folder = os.path.isdir(path)  # noqa: PTH112
    matches = [path] if is_folder else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches or not os.fspath(source):
        raise _missing(source)
    seen: set[str] = set()  # shared, since `**` matches a folder and every folder in it
    files = {Path(file) for match in matches for file in (visible_files(match, seen) if match.is_dir() else [match])}
    wanted = sorted(file for file in files if file.suffix.lower() in suffixes)
    originals = [file for file in wanted if not is_annotated(file)]
    if len(originals) < len(wanted):
        notice(f"{source}: leaving out {len(wanted) - len(originals)} annotated file(s) from earlier runs")
    if not originals:
        raise InputError(f"{source}: no images there; looked for {' '.join(sorted(suffixes))}")
    return originals


def _home_expanded(source: PathLike) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111  (Path.expanduser raises on a name such as ~draft.jpg)


def _missing(source: PathLike) -> InputError:
    """A mistyped URL ends up here, and may hold a password."""
    name = os.fspath(source)
    if ":" in name[2:]:
        return InputError(f"{redact(name)}: no such file or folder. A stream's address starts as rtsp:// or http:// do")
    return InputError(f"{name}: no such file or folder")
