"""What keeps a short command short: on a small model, starting and ending Python is most of `detect`."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup
from typer.models import OptionInfo

_NUMBERS = {int: re.compile(r"[0-9]{1,18}"), float: re.compile(r"[0-9]{1,18}(\.[0-9]+)?")}
_CHECKS = (
    "parser", "min_length", "max_length", "pattern", "path_type",
    "exists", "file_okay", "dir_okay", "writable", "resolve_path",
)  # fmt: skip
_UNCHECKED = OptionInfo()


def collect_less() -> None:
    """Spare the garbage collector its passes over the libraries as they load, and a last one at exit."""
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # torch's optimisers import it, and it prints every object that is not freed
        gc.freeze()


class Command(TyperCommand):
    """Converts plainly valid strings, numbers and paths itself, and leaves all else, and every message, to Typer.

    Typer loads Pydantic for its first value, which takes longer than loading NumPy does.
    """

    def get_params(self, ctx: Any) -> list[Any]:
        return _converting(super().get_params(ctx))


class Group(TyperGroup):
    """The same for the top level's `--help`."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _converting(super().get_params(ctx))


def _converting(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if not isinstance(parameter.process_value, partial):
            parameter.process_value = partial(_converted, parameter, parameter.process_value)
    return parameters


def _converted(parameter: Any, by_typer: Callable[[Any, Any], Any], context: Any, value: Any) -> Any:
    try:
        kind, info = parameter.type_descriptor.annotation, parameter.type_descriptor.parameter_info
        is_absent = value is None and not parameter.required
        plain = None if is_absent else _plain(kind, value, info)
    except ValueError, AttributeError:  # the latter, should Typer come to describe its parameters otherwise
        return by_typer(context, value)
    return parameter.callback(context, parameter, plain) if parameter.callback else plain


def _plain(kind: Any, value: Any, info: Any) -> Any:
    """`value` as a `kind`, or ValueError unless it is certain that Typer would give the same."""
    if any(getattr(info, name) != getattr(_UNCHECKED, name) for name in _CHECKS):
        raise ValueError
    if kind == list[str] and value and isinstance(value, list | tuple):
        return [_plain(str, item, info) for item in value]
    if kind in (str, bool) and type(value) is kind:
        return value
    if kind is Path and type(value) is str and (os.access(value, os.R_OK) or not os.path.lexists(value)):
        return Path(value)
    if kind in _NUMBERS and _NUMBERS[kind].fullmatch(str(value)):
        number = kind(value)
        if (info.min is None or number >= info.min) and (info.max is None or number <= info.max):
            return number
    raise ValueError
