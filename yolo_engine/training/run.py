"""Starting or resuming a run."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from yolo_engine import run_files
from yolo_engine.darknet import Architecture, read_names
from yolo_engine.distributed import Team, join_team
from yolo_engine.errors import InputError, notice
from yolo_engine.evaluation.selection import notice_trained_on
from yolo_engine.files import PathLike, read_text
from yolo_engine.nn import Network
from yolo_engine.training import cpu_settings
from yolo_engine.training.checkpoint import RunState, Tensors, read_checkpoint
from yolo_engine.training.data import RunData
from yolo_engine.training.folder import RunFolder
from yolo_engine.training.loop import Loop, Run
from yolo_engine.training.optimizer import copy_into, named_arrays
from yolo_engine.training.options import Options
from yolo_engine.training.plan import Plan, plan_new, plan_resumed
from yolo_engine.training.starting_weights import load_start
from yolo_engine.training.trainer import Trainer


def run_training(cfg: PathLike, data: PathLike, options: Options) -> Run:
    """Train to the end, or to a pause. Under torchrun every process calls this, and one of them leads."""
    with join_team(options.device, training=True) as team, ExitStack() as stack:
        with cpu_settings.denormals_flushed():
            torch.ones(2**20).sum()  # starts torch's threads, which keep the setting
        with team.one_voice():
            source = Architecture.from_cfg(cfg, options.size)
            if not source.heads:
                raise InputError(f"{source.path} has no [yolo], [region] or [detection] section to train")
            for layer in source.head_layers:
                layer.refuse_tree("training")
            images = RunData.load(data, options.split, options.val_split, options.darknet)
            path, saved, own_cfg, groups = team.from_leader(lambda: _claim(source, images, options, stack))
            folder = RunFolder(Path(path), options.prefix)
            if saved:
                plan = plan_resumed(source, images, options, folder, RunState(**saved), own_cfg)
                trainer = _resume(plan, team, options, groups)
                notice(f"Resuming {folder.path} after step {plan.state.step}")
            else:
                plan = plan_new(source, images, options)
                trainer = _begin(plan, team, options)
            if plan.images.validation is None and options.always_measure:
                notice(f"{data} has no val split, so mAP is measured on the training images, and will be too high")
                plan = replace(plan, images=replace(plan.images, validation=plan.images.training))
            elif plan.images.validation is None:
                if options.patience:
                    raise InputError(f"--patience watches mAP, but {data} has no val split to measure it on")
                notice(f"{data} has no val split, so no mAP is measured and best.weights is the last")
        del groups
        return Loop(trainer, plan.state, plan.images, folder, options).complete()


def _claim(
    source: Architecture, images: RunData, options: Options, stack: ExitStack
) -> tuple[str, dict[str, Any] | None, str, dict[str, Tensors]]:
    """Choose and lock the folder. Returns its path and, if it has a checkpoint, the state, cfg text and tensors."""
    earlier_run = source.path.parent if run_files.best_weights(source.path) else None
    if options.out:
        folder = RunFolder(options.out, options.prefix)
    elif earlier_run and options.resume and RunFolder(earlier_run).checkpoint.exists():
        folder = RunFolder(earlier_run)
    else:
        folder = RunFolder.default(run_files.model_name(source.path), options.resume)
    if searched := images.folder_around(folder.path):
        problem = f"{folder.path} is inside {searched}, so the run's pictures would join the dataset"
        raise InputError(f"{problem}; {folder.how_to_move}")
    stack.enter_context(folder.claimed(options.resume))
    if not folder.checkpoint.exists():
        return str(folder.path), None, "", {}
    state, groups = read_checkpoint(folder.checkpoint)
    own_cfg = read_text(folder.cfg, errors="replace") if folder.cfg.is_file() else state.cfg
    if state.names is None:  # the first release wrote no cfg or names here, so any that are here are the user's
        if own_cfg != state.cfg and not folder.cfg.samefile(source.path):
            raise InputError(f"{folder.cfg} is not this run's cfg, which belongs under that name; move it")
    elif folder.names.is_file() and len(renamed := read_names(folder.names)) == len(state.names):
        state.names = renamed
    return str(folder.path), asdict(state), own_cfg, groups


def _begin(plan: Plan, team: Team, options: Options) -> Trainer:
    if options.resume:
        notice("There is no checkpoint to resume, so this is a new run")
    torch.manual_seed(options.seed)
    network = Network(plan.architecture)
    notice(load_start(network, plan.weights, plan.recipe, plan.images.names))
    if plan.images.validation:
        notice_trained_on(plan.images.validation, plan.weights)
    network.seen = 0
    return Trainer(network, plan.recipe, plan.images, team, seed=options.seed, amp=options.amp)


def _resume(plan: Plan, team: Team, options: Options, groups: dict[str, Tensors]) -> Trainer:
    network, state = Network(plan.architecture), plan.state
    copy_into(named_arrays(network), groups["weights"])
    network.seen = state.step * plan.recipe.batch
    trainer = Trainer(network, plan.recipe, plan.images, team, seed=state.seed, amp=options.amp)
    trainer.load_state(groups)
    if state.scaler:
        trainer.scaler.load_state_dict(state.scaler)
    return trainer
