"""The `partial` command."""

from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Json, write_json
from yolo_engine.files import refuse_overwrite


def run(
    cfg: Cfg,
    weights: Annotated[Path, typer.Argument(metavar="WEIGHTS", help="The cfg's .weights file.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write, such as yolov3-tiny.conv.15.")],
    layers: Annotated[int, typer.Argument(metavar="N", help="Keep layers 0 to N - 1.")],
    json: Json = None,
) -> None:
    """Cut the first layers from a model's weights, as a backbone to train from."""
    from yolo_engine.darknet import Architecture, cut_weights

    architecture = Architecture.from_cfg(cfg)
    inputs = [architecture.path, weights, out]
    if json:
        refuse_overwrite(json, inputs)
    cut_weights(architecture, weights, out, layers)
    size = out.stat().st_size
    if json:
        write_json(json, {"out": str(out), "layers": layers, "bytes": size}, inputs)
    if json != "-":
        print(f"{out}: layers 0 to {layers - 1} of {weights}, {size:,} bytes")
