"""The `train` command."""

from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Data, Device, Json, write_json


def run(
    cfg: Cfg,
    data: Data,
    weights: Annotated[
        Path | None,
        typer.Option(help="Start from a model, a backbone, or a model for other classes; else from nothing."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out from its checkpoint.")] = False,
    split: Annotated[str | None, typer.Option(help="The split to learn from. By default train.")] = None,
    val_split: Annotated[str | None, typer.Option(help="The split to measure mAP on. By default val.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default a new one under runs/.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For a new run's weights, order and augmentation.")] = 0,
    val_every: Annotated[int | None, typer.Option(min=1, metavar="STEPS", help="How often to measure mAP.")] = None,
    until: Annotated[int | None, typer.Option(min=1, metavar="STEP", help="Pause after this step.")] = None,
    amp: Annotated[bool, typer.Option(help="Mixed precision, on a GPU.")] = True,
    device: Device = None,
    json: Json = None,
) -> None:
    """Train a model as its cfg says. Under torchrun, the same command uses many GPUs or machines."""
    from yolo_engine.training.run import Options, train

    options = Options(weights, resume, split, val_split, out, seed, device, amp, val_every, until)
    outcome = train(cfg, data, options)
    if outcome is None:
        return
    folder, state = outcome.folder, outcome.state
    if json:
        result = {
            "step": state.step,
            "max_batches": outcome.max_batches,
            "best_map": state.best_map,
            "best_step": state.best_step,
            "last": str(folder.last),
            "best": str(folder.best),
        }
        write_json(json, result, [cfg, data, *filter(None, [weights]), *folder.results()])
    if json != "-":
        paused = f" of {outcome.max_batches}; --resume continues" if state.step < outcome.max_batches else ""
        print(f"{folder.last}: step {state.step}{paused}")
        if state.best_map is not None:
            print(f"{folder.best}: step {state.best_step}, mAP {state.best_map:.4f} at IoU 0.5")
    if outcome.interrupted or outcome.unreadable:
        raise typer.Exit(130 if outcome.interrupted else 1)
