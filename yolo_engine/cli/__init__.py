"""The command line. Each command is the function `run` in the module of its name."""

import io
import logging
import re
import sys
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from itertools import takewhile
from typing import Any, TextIO

import typer

from yolo_engine.cli.options import with_groups
from yolo_engine.cli.startup import Command, Group, collect_less
from yolo_engine.errors import GpuMemoryError, InputError, printable

COMMANDS = (
    "detect", "classify", "eval", "anchors", "check", "train", "new", "info", "export", "calibrate", "bench", "doctor",
    "explain", "serve", "detector", "classifier", "partial",
)  # fmt: skip
_DARKNET = ("detector", "classifier")
_UNPARSED = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}


class _Notices(logging.Handler):
    """Prints to whatever is standard error at the moment, since a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        _tell(record.getMessage())


class _PlainText:
    """Standard output, on which the control characters of a file or class name stay text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text, keep="\n\t"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _tell(message: str) -> None:
    print(printable(message, keep="\n"), file=sys.stderr)


def _app() -> typer.Typer:
    app = typer.Typer(
        cls=Group,
        help="Run, train and evaluate Darknet YOLO models, v1 to v7.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        # Darknet's flags have one dash, so Typer must leave them alone.
        module, function, settings = ("darknet", name, _UNPARSED) if name in _DARKNET else (name, "run", None)
        command = getattr(import_module(f"{__name__}.{module}"), function)
        app.command(name, cls=Command, context_settings=settings)(with_groups(command))
    return app


def _refuse_darknet_flags(arguments: list[str]) -> None:
    """Typer would read `-thresh` as the six options -t, -h, -r and so on."""
    if not (arguments and arguments[0] in _DARKNET):
        for argument in takewhile("--".__ne__, arguments):
            if re.fullmatch(r"-[a-z][a-z_]+", argument):
                raise InputError(
                    f"options here have two dashes; Darknet's flags, such as {argument}, go with its own commands,"
                    " `detector` and `classifier`"
                )


def main(args: list[str] | None = None) -> None:
    """Run one command and exit: 0 if all went well, 1 if inputs were skipped, 2 after a user's mistake."""
    if args is None:  # the process is ours
        collect_less()
    log, handler = logging.getLogger("yolo_engine"), _Notices()
    log.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _refuse_darknet_flags(sys.argv[1:] if args is None else args)
        with redirect_stdout(_PlainText(sys.stdout)), warnings.catch_warnings():  # type: ignore[type-var]
            warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # we have a limit of our own
            _app()(args, prog_name="yolo-engine")
    except (InputError, GpuMemoryError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        _tell(f"error: {error.filename}: {error.strerror}" if named else f"error: {error}")  # type: ignore[union-attr]
        sys.exit(2)
    except ModuleNotFoundError as error:  # as in the lean install that docs/runtimes.md describes
        if not error.name or error.name.startswith("yolo_engine"):
            raise
        library = error.name.partition(".")[0]
        _tell(f"error: this needs {library}, which is not installed; `pip install .` in the clone brings it")
        sys.exit(2)
    except MemoryError:
        print("error: out of memory; use a smaller input size, model or batch", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
