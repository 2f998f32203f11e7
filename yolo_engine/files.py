"""Reading users' text files, and writing outputs so that nothing is lost."""

import errno
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from yolo_engine.errors import InputError

PathLike = str | os.PathLike[str]

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    if target.is_file() and any(Path(source).exists() and target.samefile(source) for source in inputs):
        raise InputError(f"{output} is also an input; choose another name for the output")


def is_stdout(path: PathLike) -> bool:
    """Whether standard output goes to `path`."""
    try:
        return os.path.samestat(Path(path).stat(), os.fstat(sys.stdout.fileno()))
    except OSError, AttributeError:
        return False


def is_stream(path: PathLike) -> bool:
    """Whether `path` may only be added to: a pipe, a device, or a file that the shell has opened for us."""
    target = Path(path)
    opened = os.fspath(path).startswith(("/dev/fd/", "/dev/std", "/proc/self/fd/")) or is_stdout(path)
    return target.exists() and not target.is_dir() and (opened or not target.is_file())


@contextmanager
def named_errors(path: PathLike, draft: Path | None = None) -> Iterator[None]:
    """Report a full disk, which names no file, and any failure of `draft`, under the name that the user knows."""
    try:
        yield
    except OSError as error:
        if str(error.filename) == str(draft) if error.filename else error.errno in DISK_FULL:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


@contextmanager
def draft_beside(path: PathLike) -> Iterator[Path]:
    """Yield an unused hidden name in the folder of `path`, which is made if missing. It is gone after the block.

    It has the same suffix, for writers that choose a format by it.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}.part{target.suffix}")
    try:
        with named_errors(path, draft):
            yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only if the block succeeds. A stream has it appended.

    This replaces whatever is there. For a name that a user gave, use `writing.output_path`.
    """
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if is_stream(path):
        with TemporaryDirectory() as folder:
            yield (draft := Path(folder, Path(path).name))
            sys.stdout.flush()
            place = os.dup(sys.stdout.fileno()) if is_stdout(path) else path
            with named_errors(path), draft.open("rb") as source, open(place, "ab") as stream:  # noqa: PTH123
                shutil.copyfileobj(source, stream)
        return
    with draft_beside(path) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if (target := Path(path).resolve()).exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
