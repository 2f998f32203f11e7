"""Compiled models on disk, named by what they were made from. Any file here may be deleted at any time."""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yolo_engine
from yolo_engine import zoo
from yolo_engine.darknet import Architecture

MOST_BYTES = 2 << 30
"""Past this the models used longest ago are deleted, though never the newest."""

_ABANDONED_SECONDS = 3600
_MAKERS = ("darknet", "nn", "runtimes/compiled")  # the code that decides what a compiled model holds


def digest(paths: Iterable[Path]) -> str:
    """The SHA-256 of the files' contents."""
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 18):
                whole.update(block)
            whole.update(b"%d." % file.tell())
    return whole.hexdigest()


def entry(architecture: Architecture, weights_digest: str, variant: object) -> Path:
    """Where the model is kept. It changes with the cfg, the input size, the weights, `variant` and our own code."""
    package = Path(yolo_engine.__file__).parent
    code = digest(sorted(path for folder in _MAKERS for path in (package / folder).glob("*.py")))
    sections = [(layer.section.name, layer.section.options) for layer in architecture.layers]
    key = repr((code, architecture.input, sections, weights_digest, variant))
    return zoo.cache_folder() / "compiled" / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.model"


def mark_used(path: Path) -> None:
    with suppress(OSError):  # a read-only cache still serves
        os.utime(path)


def tidy(folder: Path) -> None:
    """Keep the cache within `MOST_BYTES`, and delete the drafts of runs that were killed."""
    files = []
    for path in folder.glob("*.model"):
        with suppress(OSError):  # another process may be tidying too
            status = path.stat()
            if not path.name.startswith("."):
                files.append((status.st_mtime, status.st_size, path))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    total = 0
    for rank, (_, size, path) in enumerate(sorted(files, reverse=True)):
        total += size
        if rank and total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()
