"""How the package tells users that something is wrong."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class InputError(ValueError):
    """A mistake in a user's file or argument. The message names the file, the line and the fix."""


class GpuMemoryError(MemoryError):
    """The GPU is full. The message says what to lower."""


def require_extra(feature: str, extra: str, *modules: str) -> None:
    """Raise unless `modules`, which come with the package's `extra`, are installed."""
    if missing := [module for module in modules if not find_spec(module)]:
        raise InputError(f'{feature} needs {", ".join(missing)}; install with: pip install "yolo-engine[{extra}]"')


def notice(message: str) -> None:
    """Say something that does not stop the job: on standard error, unless the program configures logging."""
    logging.getLogger("yolo_engine").warning(message)


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters, but for those in `keep`, as escapes, so that no terminal obeys them."""
    if text.isprintable():
        return text
    text = text.encode(errors="surrogateescape").decode(errors="replace")  # a file name that is not UTF-8
    return _CONTROLS.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)


@contextmanager
def without_notices() -> Iterator[None]:
    """Drop the notices of work that repeats what has been reported already."""
    log = logging.getLogger("yolo_engine")
    earlier, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = earlier
