"""The `train` command."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolo_engine.cli.common import Cfg, Data, Device, Json, Size, parse_size, write_json
from yolo_engine.cli.options import OptionGroup
from yolo_engine.writing import check_output, json_kind

if TYPE_CHECKING:
    from yolo_engine.training.loop import Run


@dataclass
class TrainOptions(OptionGroup):
    """The fields of `training.options.Options` that the command offers."""

    weights: Annotated[
        Path | None,
        typer.Option(help="Start from a .weights file, run or bundled model: whole, a backbone, or for other classes."),
    ] = None
    epochs: Annotated[int | None, typer.Option(min=1, help="How long to train. By default as the cfg says.")] = None
    size: Size = None
    patience: Annotated[
        int | None, typer.Option(min=1, metavar="EPOCHS", help="Stop after this long with no better mAP.")
    ] = None
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights, also after a refit.")] = False
    refit: Annotated[bool, typer.Option(help="Refit the cfg if its classes are not the dataset's.")] = True
    hold_out: Annotated[bool, typer.Option(help="Hold out a val split if the dataset has none.")] = True
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out from its checkpoint.")] = False
    split: Annotated[str | None, typer.Option(help="The split to learn from. By default train.")] = None
    val_split: Annotated[str | None, typer.Option(help="The split to measure mAP on. By default val.")] = None
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default a new one under runs/.")] = None
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For a new run's weights, order and augmentation.")] = 0
    val_every: Annotated[int | None, typer.Option(min=1, metavar="STEPS", help="How often to measure mAP.")] = None
    until: Annotated[int | None, typer.Option(min=1, metavar="STEP", help="Pause after this step.")] = None
    amp: Annotated[bool, typer.Option(help="Mixed precision, on a GPU.")] = True
    device: Device = None


def run(cfg: Cfg, data: Data, *, given: TrainOptions, json: Json = None) -> None:
    """Train a model on a dataset. Under torchrun, the same command uses many GPUs or machines."""
    from yolo_engine.training.options import Options
    from yolo_engine.training.run import run_training

    if json and json != "-":
        check_output(json, json_kind("step"), [cfg, data, *filter(None, [given.weights])])
    options = replace(Options(**vars(given)), size=parse_size(given.size))
    result = run_training(cfg, data, options)
    if not result.leads:
        return
    if json:
        counts = {
            key: getattr(result, key) for key in ("step", "max_batches", "best_map", "best_step", "stopped_early")
        }
        paths = {key: str(getattr(result, key)) for key in ("folder", "last", "best")}
        write_json(json, counts | paths, result.files.results())
    conclude(result, quiet=json == "-")


def conclude(result: Run, quiet: bool = False) -> None:
    """Name the weights that a run left, and exit with its status if that is not 0."""
    if not quiet:
        why = "mAP stopped rising" if result.stopped_early else f"{result.files.how_to_resume} to continue"
        rest = f" of {result.max_batches}; {why}" if result.step < result.max_batches else ""
        print(f"{result.last}: step {result.step}{rest}")
        if result.best_map is not None:
            print(f"{result.best}: step {result.best_step}, mAP {result.best_map:.4f} at IoU 0.5")
    if result.interrupted or result.unreadable:
        raise typer.Exit(130 if result.interrupted else 1)
