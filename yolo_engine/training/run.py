"""Starting or resuming a run."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from yolo_engine.darknet import Architecture
from yolo_engine.distributed import Team, join_team
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, read_text
from yolo_engine.nn import Network
from yolo_engine.training import cpu
from yolo_engine.training.checkpoint import RunState, Tensors, read_checkpoint
from yolo_engine.training.data import RunData
from yolo_engine.training.folder import RunFolder
from yolo_engine.training.loop import Loop, Outcome
from yolo_engine.training.optimizer import copy_into, named_arrays
from yolo_engine.training.recipe import Recipe
from yolo_engine.training.start import load_start
from yolo_engine.training.trainer import Trainer


@dataclass(frozen=True)
class Options:
    """The options of the `train` command."""

    weights: Path | None = None
    resume: bool = False
    split: str | None = None
    val_split: str | None = None
    out: Path | None = None
    seed: int = 0
    device: str | None = None
    amp: bool = True
    val_every: int | None = None
    until: int | None = None
    prefix: str = ""  # of the names of the files in `out`


def train(cfg: PathLike, data: PathLike, options: Options) -> Outcome | None:
    """Train as the cfg says. Under torchrun, every process but the leader returns None."""
    with join_team(options.device, training=True) as team, ExitStack() as stack:
        with cpu.denormals_flushed():
            torch.ones(2**20).sum()  # starts torch's threads, which keep the setting
        with team.one_voice():
            architecture = Architecture.from_cfg(cfg)
            recipe = Recipe.read(architecture)
            images = RunData.load(architecture, data, options.split, options.val_split)
            team.passes(recipe.batch, recipe.subdivisions)

        def claim() -> tuple[str, str, dict[str, Any] | None, dict[str, Tensors]]:
            name = architecture.path.stem
            folder = RunFolder(options.out, options.prefix) if options.out else RunFolder.default(name, options.resume)
            if searched := images.folder_around(folder.path):
                problem = f"{folder.path} is inside {searched}, so the run's pictures would join the dataset"
                raise InputError(f"{problem}; {folder.how_to_move}")
            stack.enter_context(folder.claimed(options.resume))
            stored, groups = read_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else (None, {})
            return str(folder.path), folder.prefix, asdict(stored) if stored else None, groups

        path, prefix, saved, groups = team.from_leader(claim)
        folder = RunFolder(Path(path), prefix)
        with team.one_voice():
            if saved:
                state = RunState(**saved)
                trainer = _resume(architecture, recipe, images, team, options, folder, state, groups)
            else:
                trainer, state = _begin(architecture, recipe, images, team, options)
        del groups
        outcome = Loop(trainer, state, images, folder, options.val_every, options.until).complete()
        return outcome if team.leads else None


def _begin(
    architecture: Architecture, recipe: Recipe, images: RunData, team: Team, options: Options
) -> tuple[Trainer, RunState]:
    if options.resume:
        notice("There is no checkpoint to resume, so this is a new run")
    torch.manual_seed(options.seed)
    network = Network(architecture)
    notice(load_start(network, options.weights, recipe))
    network.seen = 0
    state = RunState(options.seed, read_text(architecture.path, errors="replace"), images.digest)
    return Trainer(network, recipe, images, team, seed=options.seed, amp=options.amp), state


def _resume(
    architecture: Architecture,
    recipe: Recipe,
    images: RunData,
    team: Team,
    options: Options,
    folder: RunFolder,
    state: RunState,
    groups: dict[str, Tensors],
) -> Trainer:
    anew = f"or {folder.how_to_move} to start a new run from {folder.last}"
    if images.digest != state.data:
        raise InputError(f"{folder.path} was trained on other images or classes; give the same DATA and splits, {anew}")
    if (text := read_text(architecture.path, errors="replace")) != state.cfg:
        earlier = Architecture.from_text(state.cfg, folder.checkpoint)
        before = Recipe.read(earlier)
        if not architecture.same_network(earlier) or before.outline != recipe.outline:
            what = "another network, batch, optimiser, averaging or choice of frozen layers"
            raise InputError(f"{folder.path} was trained with {what} than {architecture.path}; give its cfg, {anew}")
        notice(f"{architecture.path} has changed since the checkpoint; its new settings apply from here on")
        state.cfg = text
    network = Network(architecture)
    copy_into(named_arrays(network), groups["weights"])
    network.seen = state.step * recipe.batch
    trainer = Trainer(network, recipe, images, team, seed=state.seed, amp=options.amp)
    trainer.load_state(groups)
    if state.scaler:
        trainer.scaler.load_state_dict(state.scaler)
    notice(f"Resuming {folder.path} after step {state.step}")
    return trainer
