"""Arguments and output that several commands share."""

import json
import re
from collections.abc import Iterable, Sequence, Sized
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from yolo_engine.errors import InputError, notice, printable
from yolo_engine.files import PathLike, is_stdout
from yolo_engine.media.feeds import refuse_url
from yolo_engine.writing import check_output, json_kind, text_output


class Fit(StrEnum):
    stretch = "stretch"
    letterbox = "letterbox"


Cfg = Annotated[str, typer.Argument(metavar="CFG", help="A .cfg file, a run's folder, or a name such as yolov3.")]
Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SOURCE]...",
        help="Images, videos, folders, patterns, stream URLs or camera numbers. By default a sample photograph.",
    ),
]
Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A .data file, image list, YOLO folder, data.yaml, VOC or COCO folder, or COCO .json."
    ),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default a GPU if there is one.")]
Size = Annotated[str | None, typer.Option(metavar="N|WxH", help="The network's input size. By default the cfg's.")]


def checked_json(target: str | None) -> str | None:
    """Refuse, before any work, a name that was meant as something else. `write_json` then checks the exact kind."""
    if target and target != "-":
        refuse_url(target)
        check_output(target, json_kind())
    return "-" if target and is_stdout(target) else target


Json = Annotated[
    str | None,
    typer.Option(
        "--json", metavar="FILE", help="Write the result as JSON; - is standard output.", callback=checked_json
    ),
]


def conclude(skipped: Sized, sources: int) -> None:
    """Exit with status 1 if any of the sources were skipped."""
    if skipped:
        notice(f"{len(skipped)} of {sources} sources could not be done in full")
        raise typer.Exit(1)


def parse_size(text: str | None, option: str = "--size") -> tuple[int, int] | None:
    """Width and height from `N` or `WxH`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[x,\u00d7]\s*(\d{1,9})\s*)?", text, re.IGNORECASE)):
        raise InputError(f"{option} is one number, such as 608, or width and height, such as 640x352, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def write_json(target: str, result: dict[str, Any], inputs: Iterable[PathLike] = ()) -> None:
    """Write one result to the `--json` target. Its first keys tell an earlier result from other JSON."""
    with text_output(target, json_kind(*list(result)[:2]), inputs) as write:
        write(json.dumps(result, allow_nan=False) + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> None:
    """Print aligned columns, never wrapped or cut. Columns numbered in `left` align left, the others right."""
    from rich.cells import cell_len

    table = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [c + gap if i in left else gap + c for i, (c, gap) in enumerate(zip(row, gaps, strict=True))]
        print("  ".join(cells).rstrip())
