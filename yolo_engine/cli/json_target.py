"""Refusing a name for JSON that was meant as something else, as in `detect yolov3 --json photo.jpg`."""

import re
from pathlib import Path

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.media.feeds import refuse_url
from yolo_engine.media.images import IMAGE_SUFFIXES
from yolo_engine.media.sources import VIDEO_SUFFIXES

_ALWAYS = {".json", ".jsonl", ".ndjson"}
_NEVER = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".cfg", ".weights", ".names"}
_OPENING = re.compile(rb'\s*(?:\{\s*"|\[\s*[{\]]|\Z)')  # of an earlier result, or of an empty file


def check_json_target(target: PathLike) -> None:
    """Raise if `target` is named as a picture, video or model is, or holds something else, such as labels."""
    if target == "-":
        return
    refuse_url(target)
    path = Path(target)
    suffix = path.suffix.lower()
    if suffix in _NEVER or (suffix not in _ALWAYS and path.is_file() and not _holds_json(path)):
        raise InputError(f"JSON would write over {path}; follow the option with the name of a .json file")


def _holds_json(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_OPENING.match(file.read(256)))
