"""The `new` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Data, Json, Size, parse_size, write_json
from yolo_engine.files import refuse_overwrite


def run(
    cfg: Cfg,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="NEW.cfg", help="Where to write it. NEW.names goes beside it.")],
    split: Annotated[str | None, typer.Option(help="The split that will be trained on. By default train.")] = None,
    size: Size = None,
    json: Json = None,
) -> None:
    """Refit a cfg to a dataset: classes, filters, anchors and a schedule for fine-tuning."""
    from yolo_engine import run_files, zoo
    from yolo_engine.darknet import Architecture
    from yolo_engine.data import load_dataset
    from yolo_engine.training.refit import refit, save

    source, dataset = Architecture.from_cfg(cfg), load_dataset(data, split)
    result = refit(source, dataset, out, parse_size(size))
    inputs = [source.path, *dataset.files()]
    if json:
        refuse_overwrite(json, inputs)
    written = save(result, source, dataset)
    batch, steps = (result.architecture.net.integer(key) for key in ("batch", "max_batches"))
    if json:
        summary = {
            "cfg": str(out),
            "names": list(result.names),
            "avg_iou": result.anchor_iou,
            "batch": batch,
            "max_batches": steps,
        }
        write_json(json, summary, written)
    if json != "-":
        fit = "" if result.anchor_iou is None else f", anchors with a mean IoU of {result.anchor_iou:.3f}"
        print(f"{out}: {len(result.names)} classes{fit}, {steps} steps of {batch} from {len(dataset)} images")
        command = ["yolo-engine", "train", str(out), str(data), *(["--split", split] if split else [])]
        beside = run_files.best_weights(source.path) or source.path.with_suffix(".weights")
        bundled = zoo.identify(source)
        start = str(beside) if beside.is_file() else bundled.name if bundled else "START.weights"
        print(f"Next: {shlex.join([*command, '--weights', start])}")
