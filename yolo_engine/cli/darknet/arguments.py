"""Reading the arguments after `detector` or `classifier`, whose flags have one dash and may stand anywhere."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from yolo_engine.errors import InputError
from yolo_engine.media.feeds import redact, refuse_url

THRESH = 0.25


class Value(NamedTuple):
    """What follows a flag."""

    metavar: str
    description: str
    parse: Callable[[str], Any] = str
    valid: Callable[[Any], bool] = bool


_FRACTION = Value("F", "a fraction from 0 to 1", float, lambda value: 0 <= value <= 1)
_COUNT = Value("N", "a whole number from 1 up", int, lambda value: value > 0)
_INDEX = Value("N", "a whole number from 0 up", int, lambda value: value >= 0)
_NAME = Value("NAME", "a file name", valid=lambda value: bool(value) and not value.startswith("-"))
_GPU = _INDEX._replace(description="the number of one GPU (for several, start the command with torchrun)")

_VALUES = {
    "-thresh": _FRACTION,
    "-hier": _FRACTION,
    "-iou_thresh": _FRACTION,
    "-points": Value("0|11|101", "0, 11 or 101", int, lambda value: value in (0, 11, 101)),
    "-out": _NAME,
    "-out_filename": _NAME,
    "-json_file_output": _NAME,
    "-num_of_clusters": _COUNT,
    "-width": _COUNT,
    "-height": _COUNT,
    "-t": _COUNT,
    "-c": _INDEX,
    "-i": _GPU,
    "-gpus": _GPU,
}
_EVERYWHERE = "-i -nogpu -dont_show"
_DETECTOR = {  # the operands, and the flags
    "test": ("DATA CFG WEIGHTS [IMAGE]", "-thresh -hier -ext_output -letter_box -save_labels -out"),
    "demo": ("DATA CFG WEIGHTS [VIDEO]", "-c -thresh -hier -ext_output -letter_box -out_filename -json_file_output"),
    "valid": ("DATA CFG WEIGHTS", "-out -letter_box"),
    "map": ("DATA CFG WEIGHTS", "-iou_thresh -points -thresh -letter_box"),
    "train": ("DATA CFG [WEIGHTS]", "-clear -map -gpus"),
    "calc_anchors": ("DATA", "-num_of_clusters -width -height"),
}
_COMMANDS = {"detector": _DETECTOR, "classifier": {"predict": ("DATA CFG WEIGHTS [IMAGE]", "-t -letter_box")}}
_INSTEAD = {
    "-show": "`yolo-engine anchors --plot` draws the clusters",
    "-show_imgs": "every run draws a batch beside its weights",
    "-mjpeg_port": "nothing is served; pictures, videos and charts go to files",
    "-json_port": "nothing is served; -json_file_output writes a file",
    "-avgframes": "each frame is detected on its own",
    "-mAP_epochs": "`yolo-engine train --val-every` sets how often mAP is measured",
    "-prefix": "-out_filename writes a video",
}


class Arguments(NamedTuple):
    """One command line."""

    command: str
    operands: list[str]
    flags: dict[str, Any]  # those that were given: a value, or True

    @property
    def device(self) -> str | None:
        gpu = self.flags.get("-gpus", self.flags.get("-i"))
        return "cpu" if "-nogpu" in self.flags else None if gpu is None else f"cuda:{gpu}"


def usage(family: str, *commands: str) -> str:
    """A line for each command, by default for all."""

    def line(command: str) -> str:
        operands, flags = _COMMANDS[family][command]
        shown = (f"[{flag} {_VALUES[flag].metavar}]" if flag in _VALUES else f"[{flag}]" for flag in flags.split())
        return f"  yolo-engine {family} {command} {operands} {' '.join(shown)}"

    lines = map(line, commands or _COMMANDS[family])
    return "\n".join(["Usage:", *lines, "Each takes -i N, -nogpu and -dont_show too."])


def parse(family: str, arguments: Sequence[str]) -> Arguments:
    """Raises `InputError`, naming the argument, for whatever cannot be honoured."""
    refuse_url(*arguments[:1])
    if not arguments or arguments[0] not in _COMMANDS[family]:
        raise InputError(
            f"{family} {f'has no command {arguments[0]!r}' if arguments else 'needs a command'}\n{usage(family)}"
        )
    command, rest = arguments[0], iter(arguments[1:])
    wanted, own = map(str.split, _COMMANDS[family][command])
    known = [*own, *_EVERYWHERE.split()]
    operands: list[str] = []
    flags: dict[str, Any] = {}
    for argument in rest:
        if not argument.startswith("-"):
            operands.append(argument)
        elif argument not in known:
            advice = f"; {_INSTEAD[argument]}" if argument in _INSTEAD else f"\n{usage(family, command)}"
            raise InputError(f"{family} {command} does not support {argument}{advice}")
        else:
            flags.setdefault(
                argument, _value(argument, next(rest, "")) if argument in _VALUES else True
            )  # the first counts
    refuse_url(*(operands[:3] if command == "demo" else operands))
    if not sum(not name.startswith("[") for name in wanted) <= len(operands) <= len(wanted):
        given = " ".join(redact(argument) if "://" in argument else argument for argument in operands)
        raise InputError(f"{family} {command} takes {' '.join(wanted)}, not: {given or 'nothing'}")
    return Arguments(command, operands, flags)


def _value(flag: str, text: str) -> Any:
    refuse_url(text)
    kind = _VALUES[flag]
    try:
        if kind.valid(value := kind.parse(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{flag} takes {kind.description}, not {text!r}")
