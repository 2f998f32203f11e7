"""Typed JSON. msgspec checks as it parses, skips masks unread, and is several times faster than `json` here."""

import re
from pathlib import Path

import msgspec

from yolo_engine.data.limits import MAX_LARGE_FILE, refuse_large
from yolo_engine.errors import InputError
from yolo_engine.files import read_text

_STRING_OR_NAN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")|-?\b(?:NaN|Infinity)\b')


def read_json_text(path: Path) -> str:
    refuse_large(path, MAX_LARGE_FILE)
    return read_text(path)


def parse_json[T](text: str, kind: type[T], what: str, path: Path, line: int | None = None) -> T:
    """Parse all of `path`, or one `line` of it, as a `kind`. `what` is that kind in words. "3" and 3.0 pass for 3."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}{f':{line}' if line else ''}: expected {what}. {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        if ("NaN" in text or "Infinity" in text) and text != (plain := _STRING_OR_NAN.sub(_null_unless_string, text)):
            return parse_json(plain, kind, what, path, line)  # Python's `json` writes these, though JSON lacks them
        byte = re.search(r"byte (\d+)", str(error))
        line = line or text.encode()[: int(byte[1]) if byte else None].rstrip().count(b"\n") + 1
        raise InputError(f"{path}:{line}: expected {what}. {error}") from None


def _null_unless_string(found: re.Match[str]) -> str:
    return found[1] or "null"
