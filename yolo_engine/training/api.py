"""`yolo_engine.train`."""

from collections.abc import Callable
from pathlib import Path

from yolo_engine.files import PathLike
from yolo_engine.runtimes.base import both_sides
from yolo_engine.training.loop import Run
from yolo_engine.training.options import Options, Progress
from yolo_engine.training.run import run_training


def train(
    cfg: PathLike,
    data: PathLike,
    weights: PathLike | None = None,
    epochs: int | None = None,
    out: PathLike | None = None,
    *,
    size: int | tuple[int, int] | None = None,
    patience: int | None = None,
    scratch: bool = False,
    refit: bool = True,
    hold_out: bool = True,
    resume: bool = False,
    split: str | None = None,
    val_split: str | None = None,
    seed: int = 0,
    val_every: int | None = None,
    until: int | None = None,
    amp: bool = True,
    device: str | None = None,
    callback: Callable[[Progress], object] | None = None,
) -> Run:
    """Train a model on a dataset, as the `train` command does. `Detector(run.folder)` loads the result.

    cfg        a .cfg file, an earlier run's folder, or the name of a bundled model
    data       a dataset, in any form that `data.load_dataset` reads
    weights    a file or a bundled model's name to start from: whole, a backbone, or for other classes
    epochs     how long to train; by default as the cfg's `max_batches` says
    out        the run's folder; by default a new one under runs/
    size       the network's input, as (width, height) or one number for both
    patience   stop after this many epochs with no better mAP
    scratch    start from random weights, even where a refit would start from the model's own
    refit      refit the cfg if its classes are not the dataset's
    hold_out   hold out a validation split if the dataset has none
    resume     continue the run in `out`
    split, val_split  the splits to learn from and to measure mAP on
    seed       for a new run's weights, held-out images, order and augmentation
    val_every  steps between measurements of mAP
    until      pause after this step
    amp        use mixed precision on a GPU
    device     "cpu", "cuda" or "cuda:N"; by default a GPU if there is one
    callback   called with a `Progress` after each step

    Ctrl-C saves the step and then raises `KeyboardInterrupt`.
    """
    options = Options(
        weights=None if weights is None else Path(weights),
        out=None if out is None else Path(out),
        size=both_sides(size),
        epochs=epochs,
        patience=patience,
        scratch=scratch,
        refit=refit,
        hold_out=hold_out,
        resume=resume,
        split=split,
        val_split=val_split,
        seed=seed,
        val_every=val_every,
        until=until,
        amp=amp,
        device=device,
        callback=callback,
    )
    run = run_training(cfg, data, options)
    if run.interrupted:
        raise KeyboardInterrupt(f"{run.folder} keeps step {run.step}; resume=True continues it")
    return run
