"""The `train` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolo_engine.cli.common import Cfg, Data, Device, Json, write_json
from yolo_engine.files import refuse_overwrite

if TYPE_CHECKING:
    from yolo_engine.training.loop import Outcome


def run(
    cfg: Cfg,
    data: Data,
    weights: Annotated[
        Path | None,
        typer.Option(help="Start from a .weights file or a bundled model: whole, a backbone, or for other classes."),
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

    if json and json != "-":
        refuse_overwrite(json, [cfg, data, *filter(None, [weights])])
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
        write_json(json, result, folder.results())
    conclude(outcome, quiet=json == "-")


def conclude(outcome: Outcome, quiet: bool = False) -> None:
    """Name the weights that a run left, and exit with its status if that is not 0."""
    folder, state = outcome.folder, outcome.state
    if not quiet:
        paused = f" of {outcome.max_batches}; {folder.how_to_resume} to continue"
        print(f"{folder.last}: step {state.step}{paused if state.step < outcome.max_batches else ''}")
        if state.best_map is not None:
            print(f"{folder.best}: step {state.best_step}, mAP {state.best_map:.4f} at IoU 0.5")
    if outcome.interrupted or outcome.unreadable:
        raise typer.Exit(130 if outcome.interrupted else 1)
