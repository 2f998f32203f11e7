"""How large a dataset's files may be. A file is read whole, so a larger one is refused before it is opened."""

import os
from contextlib import suppress

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

MAX_SMALL_FILE = 16 << 20  # bytes of one image's labels, as text or XML
MAX_YAML_FILE = 2 << 20  # and .data files; PyYAML is slow
MAX_LARGE_FILE = 2 << 30  # image lists, COCO annotations and saved detections


def refuse_large(path: PathLike, limit: int) -> None:
    """Raise if the file has more than `limit` bytes. One that cannot be found is left for its reader to report."""
    with suppress(OSError):
        if (size := os.stat(path).st_size) > limit:  # noqa: PTH116
            raise InputError(f"{path}: {too_large(size, limit)}")


def too_large(size: int, limit: int) -> str:
    return f"has {size:,} bytes, over the limit of {limit >> 20:,} MiB for such a file; is it the right one?"
