"""The rule for every output: it replaces an earlier output of its own kind, and nothing else."""

import mimetypes
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO, NamedTuple

from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, atomic_path, draft_beside, is_stdout, is_stream, named_errors, refuse_overwrite

PLOT_MARK = "Plotted by yolo-engine"  # in a plot's metadata, so that it is not taken for a user's picture
_SAMPLE_BYTES = 4096
_MODEL_SUFFIXES = (".cfg", ".weights", ".names", ".data", ".onnx")


class Kind(NamedTuple):
    """A kind of output, and how a file of that kind is recognised."""

    name: str
    signature: bytes  # a regular expression, searched in the file's first and last 4 kB
    is_json: bool = False

    def matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES)
            file.seek(max(len(start), file.seek(0, os.SEEK_END) - _SAMPLE_BYTES))
            return not start.strip() or bool(re.search(self.signature, start + file.read(), re.DOTALL))


def json_kind(*keys: str, array: bool = False) -> Kind:
    """JSON objects whose first keys are these, or an array of them. An empty one is of every kind."""
    members = b".*".join(b'"%s"' % re.escape(key.encode()) for key in keys)
    opening = rb"\[\s*" * array + rb"\{\s*" + members
    return Kind("JSON", rb"\A\s*(?:%s|[\[{]\s*[]}]\s*\Z)" % opening, is_json=True)


def check_output(path: PathLike, kind: Kind, inputs: Iterable[PathLike] = ()) -> None:
    """Raise unless writing `path` loses nothing: it is new, empty, a stream, or of this `kind` and none of `inputs`.

    Links are followed. Call it before the work too, so that a refusal wastes none.
    """
    target = Path(path)
    refuse_overwrite(path, inputs)
    if is_stream(path):
        return
    if target.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if kind.is_json and target.suffix.lower() == ".csv":
        raise InputError(f"{path} would hold JSON; name a .json file, or write a table with `detect --csv {path}`")
    if target.exists() and not kind.matches(target):
        raise InputError(
            f"{kind.name} would write over {path}, which is not an earlier output of the same kind; "
            "choose another name, or delete it"
        )
    if kind.is_json and target.suffix not in (".json", ".jsonl"):  # as in `detect yolov3 --json photo.jpg`
        media_type = mimetypes.guess_type(target.absolute().as_uri())[0] or ""
        if media_type.startswith(("image/", "video/")) or target.suffix.lower() in _MODEL_SUFFIXES:
            raise InputError(
                f"JSON may not write over or take the name {path}; follow the option with the name of a .json file"
            )


@contextmanager
def output_path(path: PathLike, kind: Kind, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """`atomic_path` for a file that the user named."""
    check_output(path, kind, inputs)
    with atomic_path(path) as draft:
        yield draft


@contextmanager
def text_output(
    path: PathLike,
    kind: Kind,
    inputs: Iterable[PathLike] = (),
    *,
    live: bool = False,
    opening: str = "",
    ending: str = "",
) -> Iterator[Callable[[str], None]]:
    """Yield a function that adds a record to the file, between `opening` and `ending`. `-` is standard output.

    The file takes its name when the block ends. After Ctrl-C, what was written is kept but replaces nothing.
    `live` records could not be made again, so the file is valid and in place after each. They are appended to an
    earlier file or, if there is an `ending`, go to a new one beside it.
    """
    to_stdout = path == "-" or is_stdout(path)
    if path != "-":
        check_output(path, kind, inputs)
    target, in_place = Path(path), live and not to_stdout and not is_stream(path)
    file: BinaryIO | None = None

    def start() -> BinaryIO:
        if to_stdout:
            return sys.stdout.buffer
        if in_place or is_stream(path):
            return stack.enter_context(_continued(target, appending=not (in_place and ending)))
        return stack.enter_context(stack.enter_context(_kept_if_interrupted(target)).open("wb"))

    def write(text: str) -> None:
        nonlocal file
        if file is None:
            file = start()
            text = text if in_place and file.tell() else opening + text
        if to_stdout:
            sys.stdout.flush()
        with named_errors(path):
            file.write((text + ending * in_place).encode(errors="surrogateescape"))
            file.flush()
            if in_place and ending:
                file.seek(-len(ending), os.SEEK_CUR)

    with ExitStack() as stack:
        if not (to_stdout or is_stream(path)):
            with draft_beside(path) as draft:  # so that a folder which cannot be written is refused now
                draft.touch()
        try:
            yield write
        except KeyboardInterrupt:
            if file and not in_place:
                write(ending)
            raise
        write("" if in_place else ending)


@contextmanager
def _continued(path: Path, appending: bool) -> Iterator[BinaryIO]:
    if not appending and path.exists() and path.stat().st_size:
        with draft_beside(path) as draft:
            draft.touch()
            earlier, path = path, publish(draft, numbered(path))
        notice(f"{earlier} is left as it was; writing {path}")
    with named_errors(path), path.open("ab" if appending else "wb") as file:
        if not is_stream(path) and file.tell():
            notice(f"appending to {path}")
            with path.open("rb") as reader:  # a power cut may have left half a line
                file.write(b"" if os.pread(reader.fileno(), 1, file.tell() - 1) == b"\n" else b"\n")
        yield file


@contextmanager
def _kept_if_interrupted(path: Path) -> Iterator[Path]:
    with atomic_path(path) as draft:
        try:
            yield draft
        except KeyboardInterrupt:
            publish_partial(draft, path)
            raise


def numbered(path: Path) -> Iterator[Path]:
    """NAME.EXT, NAME-2.EXT, NAME-3.EXT and so on."""
    return chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))


def publish(draft: Path, names: Iterable[Path], *, replace: bool = False) -> Path:
    """Give `draft` the first of `names` that is free, even while another run does the same; with `replace`, the first.

    Raises FileExistsError if none is.
    """
    for name in names:
        if not replace:
            try:
                os.link(draft, name)
                return name
            except OSError:  # it exists, or the file system has no hard links, as FAT has not
                if os.path.lexists(name):
                    continue
        draft.replace(name.resolve())
        return name
    raise FileExistsError


def create_text(path: Path, text: str) -> bool:
    """Make a file that is whole or absent. False, and nothing done, if one is there, even if it appears meanwhile."""
    if os.path.lexists(path):
        return False
    with draft_beside(path) as draft:
        with atomic_path(draft) as written:
            written.write_text(text, encoding="utf-8")
        try:
            publish(draft, [path])
        except FileExistsError:
            return False
    return True


def publish_partial(draft: Path, path: Path) -> Path:
    """Keep what an interrupted run wrote: as `path` if that is free, and otherwise beside it."""
    is_empty = path.is_file() and not path.stat().st_size
    place = publish(draft, chain([path], numbered(path.with_stem(f"{path.stem}.partial"))), replace=is_empty)
    if place != path:
        notice(f"{path} is left as it was; what was done until now is in {place}")
    return place
