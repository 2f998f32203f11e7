"""Arguments and output that several commands share."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, atomic_path, refuse_overwrite


class Fit(StrEnum):
    stretch = "stretch"
    letterbox = "letterbox"


Cfg = Annotated[str, typer.Argument(metavar="CFG", help="A .cfg file, a run's folder, or a name such as yolov3.")]
Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A .data file, image list, YOLO folder, data.yaml, VOC or COCO folder, or COCO .json."
    ),
]
Weights = Annotated[Path | None, typer.Option(help="A .weights file. By default it is found or downloaded.")]
Names = Annotated[Path | None, typer.Option(help="A .names file. By default it is found like the weights.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default a GPU if there is one.")]
Half = Annotated[bool, typer.Option("--half", help="On a GPU, run the network in float16.")]
Size = Annotated[str | None, typer.Option(metavar="N|WxH", help="The network's input size. By default the cfg's.")]
RuntimeName = Annotated[
    str | None, typer.Option(metavar="NAME", help="What runs the network: ncnn or torch. By default the faster.")
]
Int8 = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Run in 8-bit integers, with the scales that `calibrate` wrote.")
]


def checked_json(target: str | None) -> str | None:
    """Refuse, before any work, a name that was meant as something else."""
    if target and target != "-":
        from yolo_engine.cli.json_target import check_json_target

        check_json_target(target)
    return target


Json = Annotated[
    str | None,
    typer.Option(
        "--json", metavar="FILE", help="Write the result as JSON; - is standard output.", callback=checked_json
    ),
]


def parse_size(text: str | None, option: str = "--size") -> tuple[int, int] | None:
    """Width and height from `N` or `WxH`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[x,\u00d7]\s*(\d{1,9})\s*)?", text, re.IGNORECASE)):
        raise InputError(f"{option} is one number, such as 608, or width and height, such as 640x352, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


@contextmanager
def json_writer(target: str, inputs: Iterable[PathLike] = ()) -> Iterator[TextIO]:
    """Open the `--json` target, which may not be one of `inputs`. A file appears only once it is whole."""
    if target == "-":
        yield sys.stdout
        return
    refuse_overwrite(target, inputs)
    with atomic_path(target) as draft, draft.open("w", encoding="utf-8") as file:
        yield file


def write_json(target: str, result: Any, inputs: Iterable[PathLike] = ()) -> None:
    """Write one result to the `--json` target."""
    with json_writer(target, inputs) as file:
        print(json.dumps(result, allow_nan=False), file=file)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> None:
    """Print aligned columns, never wrapped or cut. Columns numbered in `left` align left, the others right."""
    from rich.cells import cell_len

    table = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [c + gap if i in left else gap + c for i, (c, gap) in enumerate(zip(row, gaps, strict=True))]
        print("  ".join(cells).rstrip())
