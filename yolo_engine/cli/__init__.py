"""The command line. Each command is the function `run` in the module of its name."""

import io
import logging
import re
import sys
from importlib import import_module
from itertools import takewhile

import typer

from yolo_engine.cli.options import with_groups
from yolo_engine.errors import GpuMemoryError, InputError

COMMANDS = (
    "detect", "eval", "anchors", "check", "train", "new", "info", "export", "calibrate", "bench", "doctor",
    "detector", "partial",
)  # fmt: skip
_UNPARSED = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}


class _Notices(logging.Handler):
    """Prints to whatever is standard error at the moment, since a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _app() -> typer.Typer:
    app = typer.Typer(
        help="Run, train and evaluate Darknet YOLO models, v1 to v7.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        settings = _UNPARSED if name == "detector" else None  # Darknet's flags have one dash
        app.command(name, context_settings=settings)(with_groups(import_module(f"{__name__}.{name}").run))
    return app


def _refuse_darknet_flags(words: list[str]) -> None:
    """Typer would read `-thresh` as the six options -t, -h, -r and so on."""
    if words[:1] != ["detector"]:
        for word in takewhile("--".__ne__, words):
            if re.fullmatch(r"-[a-z][a-z_]+", word):
                raise InputError(f"options here have two dashes; Darknet's flags, such as {word}, go with `detector`")


def main(args: list[str] | None = None) -> None:
    """Run one command and exit: 0 if all went well, 1 if inputs were skipped, 2 after a user's mistake."""
    log, handler = logging.getLogger("yolo_engine"), _Notices()
    log.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _refuse_darknet_flags(sys.argv[1:] if args is None else args)
        _app()(args, prog_name="yolo-engine")
    except (InputError, GpuMemoryError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        print(f"error: {error.filename}: {error.strerror}" if named else f"error: {error}", file=sys.stderr)  # type: ignore[union-attr]
        sys.exit(2)
    except MemoryError:
        print("error: out of memory; use a smaller input size, model or batch", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
