"""The `key=value` grammar of .cfg and .data files, and .names files."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, read_text

MAX_NAMES_BYTES = 2**24

_COMMENT = re.compile(r"[#;].*")
_SPACED_COMMENT = re.compile(r"(^|\s)[#;].*")  # a path may hold either mark, so there it must follow a space
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LOST_EQUALS = re.compile(r"([A-Za-z_]\w*?)[\s:]+([^\s,]+(\s*,\s*[^\s,]*)*)|([A-Za-z_]+)[-+.0-9][-+.,0-9\s]*")
_LARGEST = 3.4e38  # in float32


class Option(NamedTuple):
    value: str
    line: int


@dataclass(eq=False)
class Section:
    """One `[name]` block of a cfg, or a whole .data file, whose name is empty.

    A getter given no default requires its key. Malformed or out-of-range values raise an `InputError` that names
    the line, where Darknet would read them as 0. Of a repeated key the first counts, as in Darknet.
    """

    name: str
    path: Path
    line: int = 1
    options: dict[str, Option] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set, repr=False)  # every key that a getter has looked for
    understood: bool = field(default=False, repr=False)  # its reader has finished, so `asked` is complete
    remarks: dict[str, str] = field(default_factory=dict, repr=False)  # a liberty taken in reading it, and its key
    stray: dict[int, str] = field(default_factory=dict, repr=False)  # lines that are not key=value, by number
    _overruled: dict[str, Option] = field(default_factory=dict, repr=False)
    _mistyped: dict[str, int] = field(default_factory=dict, repr=False)  # keys that seem to have lost their `=`

    def __contains__(self, key: str) -> bool:
        self.asked.add(key)
        if key in self._mistyped and key not in self.options:  # Darknet would take the default, which was not meant
            line = self._mistyped[key]
            raise InputError(f"{self.path}:{line}: expected key=value, not {excerpt(self.stray[line])}; add the =")
        return key in self.options

    def add(self, key: str, option: Option) -> None:
        if self.options.setdefault(key, option).value != option.value:
            self._overruled.setdefault(key, option)

    def add_stray(self, line: int, text: str) -> None:
        """Keep a line that is not key=value. It is ignored, as in Darknet, unless it sets a key that is asked for."""
        self.stray[line] = text
        if setting := _LOST_EQUALS.fullmatch(text[:200]):
            self._mistyped.setdefault(setting[1] or setting[4], line)

    def where(self, key: str | None = None) -> str:
        """`file:line` of a key, or of the section if the key is absent."""
        return f"{self.path}:{self.options[key].line if key in self.options else self.line}"

    def describe(self, message: str, key: str | None = None) -> str:
        """`message`, after the file, line and section that it is about."""
        return f"{self.where(key)}: [{self.name}] {message}" if self.name else f"{self.where(key)}: {message}"

    def error(self, message: str, key: str | None = None) -> InputError:
        """An error to raise about this section, at the line of `key`."""
        return InputError(self.describe(message, key))

    def text(self, key: str, default: str | None = None) -> str:
        """The value as written, with its inner spaces."""
        if key not in self:
            if default is None:
                close = _closest(key, self.options.keys() - self.asked, cutoff=0.75)
                hint = f"; is {excerpt(close)} on line {self.options[close].line} misspelt?" if close else ""
                raise self.error(f"needs a line '{key}=...'{hint}")
            return default
        value, line = self.options[key]
        if later := self._overruled.pop(key, None):
            notice(f"{self.path}:{later.line}: {key}={later.value} is ignored, as line {line} sets {key}={value}")
        return value

    def file(self, key: str) -> Path:
        """An existing file: from the working folder, as in Darknet, or else from this file's or the one above it.

        Failing those, a file of the same name beside this one serves, so that a model's folder can be moved.
        """
        written, folder = Path(self.text(key).replace("\\", "/")), self.path.parent
        for place in (written, folder / written, folder / ".." / written, folder / written.name):
            if os.path.isfile(place):  # noqa: PTH113
                return place
        raise self.error(f"cannot find {written}, from the working folder or beside {self.path.name}", key)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """One of `choices`."""
        value = _COMMENT.sub("", self.text(key, default))
        if value not in choices:
            advice = suggestion(value, choices) or f"; choose from {', '.join(choices)}"
            raise self.error(f"has an unknown {key} {excerpt(value)}{advice}", key)
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        """True for any whole number but 0."""
        return self.integer(key, int(default)) != 0

    def integer(self, key: str, default: int | None = None, *, low: float = -math.inf, high: float = math.inf) -> int:
        """A whole number from `low` to `high`. `3.0` is 3."""
        if key not in self and default is not None:
            return default
        return self._within(key, self._integer(key, _COMMENT.sub("", self.text(key))), low, high)

    def number(
        self, key: str, default: float | None = None, *, low: float = -math.inf, high: float = math.inf
    ) -> float:
        """A finite number from `low` to `high`."""
        if key not in self and default is not None:
            return default
        return self._within(key, self._float(key, _COMMENT.sub("", self.text(key))), low, high)

    def integers(self, key: str, default: Iterable[int] | None = None) -> tuple[int, ...]:
        """Whole numbers between commas. A last comma adds nothing."""
        if key not in self and default is not None:
            return tuple(default)
        return tuple(self._integer(key, item) for item in self._items(key))

    def numbers(self, key: str, default: Iterable[float] | None = None) -> tuple[float, ...]:
        """Finite numbers between commas. A last comma adds nothing."""
        if key not in self and default is not None:
            return tuple(default)
        return tuple(self._float(key, item) for item in self._items(key))

    def _items(self, key: str) -> list[str]:
        return [item.strip() for item in _COMMENT.sub("", self.text(key)).removesuffix(",").split(",")]

    def _integer(self, key: str, text: str) -> int:
        if not _INTEGER.fullmatch(text):
            raise self.error(f"{key} needs a whole number, not {excerpt(text)}", key)
        return int(text.partition(".")[0])

    def _float(self, key: str, text: str) -> float:
        if not _FLOAT.fullmatch(text) or abs(float(text)) > _LARGEST:
            raise self.error(f"{key} needs a number such as 0.5, not {excerpt(text)}", key)
        return float(text)

    def _within[Number: (int, float)](self, key: str, value: Number, low: float, high: float) -> Number:
        if not low <= value <= high:
            bound = f"at least {low}" if value < low else f"at most {high}"
            raise self.error(f"{key} must be {bound}, not {value}", key)
        return value


def _closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    spellings = {name.lower(): name for name in sorted(known)}
    close = get_close_matches(word.lower()[:80], spellings, n=1, cutoff=cutoff)
    return spellings[close[0]] if close else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the likely spelling of `word`, or nothing."""
    close = _closest(word, known)
    return f"; did you mean '{close}'?" if close else ""


def excerpt(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _lines(text: str, comment: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold something besides a comment."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if content := comment.sub("", line.lstrip("\ufeff")).strip():
            yield number, content


def _add_option(section: Section, number: int, line: str) -> None:
    key, equals, value = (part.strip() for part in line.partition("="))
    if line.startswith("[") or (not equals and ("[" in line or "]" in line)):  # to ignore it would lose a layer
        raise InputError(f"{section.path}:{number}: expected key=value or a [section] alone, not {excerpt(line)}")
    if not key or not equals:
        section.add_stray(number, line)
    elif value:
        section.add(key, Option(value, number))
    else:
        notice(f"{section.path}:{number}: {excerpt(key)} has no value, so the line is ignored")


def parse_sections(text: str, path: PathLike) -> list[Section]:
    """Split a cfg's text into its sections. `path` is for messages."""
    path = Path(path)
    sections: list[Section] = []
    for number, line in _lines(text, _COMMENT):
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(line[1:-1].strip()[:80], path, number))
        elif sections:
            _add_option(sections[-1], number, line)
        else:
            found = "a web page; download the raw file" if line.startswith("<") else excerpt(line)
            raise InputError(f"{path}:{number}: not a Darknet cfg, which is UTF-8 text that starts with [net]: {found}")
    _notice_stray_lines(sections)
    return sections


def _notice_stray_lines(sections: Sequence[Section]) -> None:
    if lines := [line for section in sections for line in section.stray.items()]:
        (number, text), more = lines[0], f", as are {len(lines) - 1} more such lines" * (len(lines) > 1)
        notice(f"{sections[0].path}:{number}: {excerpt(text)} is not key=value, so it is ignored{more}")


def read_options(path: PathLike) -> Section:
    """Read a file of options with no sections, such as a .data file. Values keep their inner spaces."""
    section = Section("", Path(path))
    for number, line in _lines(read_text(path), _SPACED_COMMENT):
        _add_option(section, number, line)
    _notice_stray_lines([section])
    return section


def read_names(path: PathLike) -> list[str]:
    """Read class names, one to a line. Blank lines name no class."""
    if Path(path).is_file() and Path(path).stat().st_size > MAX_NAMES_BYTES:
        raise InputError(f"{path}: not a list of class names, which takes at most {MAX_NAMES_BYTES:,} bytes")
    return [name for line in read_text(path).split("\n") if (name := line.strip())]
