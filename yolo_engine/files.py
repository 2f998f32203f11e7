"""Reading users' text files, and writing outputs so that nothing is lost."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo_engine.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, errors: str = "strict") -> str:
    """A UTF-8 file's text, with no byte-order mark and with every line ending as a newline."""
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def escape_name(text: str) -> str:
    """`text` with whatever a file name cannot hold percent-encoded."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", text)


def visible_files(folder: PathLike, seen: set[str]) -> Iterator[str]:
    """Every file below `folder` that is not hidden. Links to folders are followed, each real folder once in `seen`."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        if real not in seen:
            seen.add(real)
            yield from (f"{parent}{os.sep}{name}" for name in files if not name.startswith("."))


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if `output` is one of `inputs`, under any spelling or through any link."""
    target = Path(output)
    if target.exists() and any(Path(source).exists() and target.samefile(source) for source in inputs):
        raise InputError(f"{output} is also an input; choose another name for the output")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to write. It takes the place of `path` only if the block succeeds.

    The sibling has the same suffix, for writers that choose a format by it. Missing folders are made.
    """
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if Path(path).exists() and not Path(path).is_file():  # /dev/null or a pipe, which must not be replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}.part{target.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
