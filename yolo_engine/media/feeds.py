"""Cameras and network streams, named in a way that gives no password or key away."""

import os
import re
from dataclasses import dataclass

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

RECONNECT = 60.0  # seconds for which a stream that drops is retried, by default

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
_SCHEME = re.compile(r"\s*[a-z][a-z0-9+.-]+:[/\\]", re.IGNORECASE)  # what is left of :// in a Path
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,3})|(/dev/v4l/.+)")
_VALUE = re.compile(r"=(?![0-9]{1,2}(?:&|$))[^&]*")  # all but the likes of channel=1
_NAME = re.compile(r"(?<=[/?&;#])([^/?&;#=]+?)(?=(?:\.[a-z][a-z0-9]{1,4})?(?:[/?&;#]|$))")  # less its suffix
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")


@dataclass(frozen=True, repr=False)
class Feed:
    """A stream's URL, or a camera's number or device. Only `address` holds secrets; its text forms do not."""

    address: str
    is_camera: bool = False

    @classmethod
    def parse(cls, source: PathLike | int) -> Feed | None:
        """The feed that `source` names, or None if it is a path. A file or folder called 0 is not camera 0."""
        text = str(source) if isinstance(source, int) else os.fspath(source)
        if url := _URL.fullmatch(text.strip()):
            return cls(f"{url[1].lower()}://{url[2]}")
        is_path = not isinstance(source, int) and not text.startswith("/dev/") and os.path.lexists(text)
        if not is_path and (camera := _CAMERA.fullmatch(text)):
            return cls(camera[1] or camera[2], is_camera=True)
        return None

    @property
    def file_name(self) -> str:
        """A name for what is recorded from it, such as `camera-0` or `10.0.0.5-554-live`."""
        return "-".join(re.findall(r"\w[\w.]*", str(self).rpartition("://")[2])) or "stream"

    def __str__(self) -> str:
        return f"camera {self.address}" if self.is_camera else redact(self.address)

    def __repr__(self) -> str:
        return f"<Feed {self}>"


def refuse_url(*names: PathLike | None) -> None:
    """Raise for a URL that was given as a file, before a message quotes it or a folder is named after it."""
    for name in (os.fspath(name) for name in names if name):
        if _SCHEME.match(name) and not os.path.lexists(name):
            shown = redact(re.sub(r":[/\\]+", "://", name.strip(), count=1))
            raise InputError(f"{shown} is a URL, but stands where the name of a file or folder belongs")


def redact(address: str) -> str:
    """A URL without its user, its password, the values of its parameters or any name in it that may be a key.

    People type passwords unescaped, with @, / and # in them, so the URL is not parsed by the standard's rules.
    """
    scheme, rest = (f"{url[1]}://", url[2]) if (url := _URL.fullmatch(address)) else ("", address)
    credentials, _, place = rest.rpartition("@")
    if re.search(r"[/?].*=", credentials):  # the @ may lie inside a parameter, so what follows it may be secret too
        return f"{scheme}***"
    place = _NAME.sub(lambda name: name[0] if _is_plain(name[0]) else "***", _VALUE.sub("=***", place))
    if scheme.lower().startswith("rtmp"):  # whatever follows the application's name is the stream's key
        place = re.sub(r"^([^/]*/[^/]*/).+", r"\1***", place)
    return scheme + place


def _is_plain(name: str) -> bool:
    """Whether this is a few short words and numbers, such as `h264_stream`. Keys are long, or change kind often."""
    words = _WORD.findall(name)
    return len(name) < 16 and len(words) <= 3 and not any(word.isdecimal() and len(word) > 4 for word in words)
