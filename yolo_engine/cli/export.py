"""The `export` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Json, write_json
from yolo_engine.cli.options import ModelFiles
from yolo_engine.defaults import CONF, IOU
from yolo_engine.errors import InputError


class Form(StrEnum):
    raw = "raw"
    decoded = "decoded"
    nms = "nms"


def run(
    cfg: Cfg,
    out: Annotated[Path, typer.Option(metavar="M.onnx", help="The file to write.")],
    *,
    model: ModelFiles,
    form: Annotated[Form | None, typer.Option(help="What the model gives. By default decoded boxes.")] = None,
    dynamic: Annotated[bool, typer.Option("--dynamic/--static", help="Any batch size, or only 1.")] = True,
    conf: Annotated[float, typer.Option(help="For --form nms: keep scores above this.")] = CONF,
    iou: Annotated[float, typer.Option(help="For --form nms: the overlap above which a box is dropped.")] = IOU,
    json: Json = None,
) -> None:
    """Write a model as ONNX, and check that the file gives our answers."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out}: give a name that ends in .onnx")
    arguments = model.arguments()
    from yolo_engine.inference.export import export_onnx

    result = export_onnx(cfg, out, form=form and form.value, dynamic=dynamic, conf=conf, iou=iou, **arguments)
    if json:
        write_json(json, {"out": str(out)} | result, [cfg, out, *filter(None, (model.weights, model.names))])
    if json != "-":
        print(f"{out}: {result['form']}, {out.stat().st_size / 1e6:.1f} MB, within {result['difference']:.0e} of ours")
