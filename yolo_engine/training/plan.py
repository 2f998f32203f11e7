"""What a run will train: its cfg, its images and its classes, settled before any work starts."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_engine import run_files, zoo
from yolo_engine.darknet import Architecture, read_names
from yolo_engine.darknet.editing import Edits, edit_cfg
from yolo_engine.data.classes import are_numbers, by_name, match_names, some
from yolo_engine.data.holdout import hold_out
from yolo_engine.errors import InputError, notice, without_notices
from yolo_engine.files import read_text
from yolo_engine.training import refit
from yolo_engine.training.checkpoint import RunState
from yolo_engine.training.data import RunData
from yolo_engine.training.folder import RunFolder
from yolo_engine.training.options import Options
from yolo_engine.training.recipe import Recipe


@dataclass(frozen=True)
class Plan:
    architecture: Architecture  # of `state.cfg`
    recipe: Recipe
    images: RunData
    state: RunState
    weights: Path | None = None  # that a new run starts from


def plan_new(source: Architecture, images: RunData, options: Options) -> Plan:
    """Hold out images and refit the cfg, where need be. `source` already has the input size that was asked for."""
    if images.validation is None and options.hold_out and not options.darknet:
        images = _with_held_out(images, options.seed)
    given, edits = read_text(source.path, errors="replace"), _size_edits(source, options)
    listed, owner = (None, source.path) if options.darknet else _listed_names(source)
    refitting = options.refit and not options.darknet and not _has_classes_of(images, source, listed)
    if refitting:
        refit.add_edits(edits, source, images.training, len(images.names), options.epochs, options.size)
    else:
        images = images.for_model(listed or _padded(images.names, source.classes), owner)
        refit.add_epochs(edits, source, len(images.training), options.epochs)
    text, architecture = _edited(given, source, edits)
    recipe, weights = Recipe.read(architecture), options.weights
    if refitting:
        notice(
            f"Refitted {source.path} to the {len(images.names)} classes of {images.training} ({some(images.names)}), "
            "with new anchors and a schedule for fine-tuning; --no-refit keeps a cfg as it is"
        )
    if weights is None and not options.scratch and (refitting or run_files.best_weights(source.path)):
        weights = zoo.weights_at_hand(source)
    state = RunState(options.seed, text, images.digest(), source=given, names=list(images.names))
    return Plan(architecture, recipe, images, replace(state, held_out=list(images.held_out)), weights)


def plan_resumed(
    source: Architecture, images: RunData, options: Options, folder: RunFolder, state: RunState, own_cfg: str
) -> Plan:
    """`own_cfg` is the text of the run's cfg, which may hold edits. It applies unless `source` itself has changed."""
    anew = f"or {folder.how_to_move} to start a new run from {folder.last}"
    if state.names is None:
        images, same = _as_first_release(source, images, state)
    else:
        if images.validation is None and max(state.held_out, default=0) < len(images.training):
            images = images.holding_out(state.held_out)
        same = images.digest() == state.data
        images = images.for_model(state.names, folder.names) if same else images
    if not same:
        raise InputError(f"{folder.path} was trained on other images or classes; give the same DATA and splits, {anew}")

    given, current = read_text(source.path, errors="replace"), source
    if given == state.source != own_cfg:
        with without_notices():
            current = Architecture.from_text(own_cfg, folder.cfg, options.size)
    edits = _size_edits(current, options)
    refit.add_epochs(edits, current, len(images.training), options.epochs)
    text, architecture = _edited(given if current is source else own_cfg, current, edits)
    recipe = Recipe.read(architecture)
    if text != state.cfg:
        with without_notices():
            earlier = Architecture.from_text(state.cfg, folder.checkpoint)
            before = Recipe.read(earlier)
        if not architecture.same_network(earlier) or before.outline != recipe.outline:
            what = "another network, batch, optimiser, averaging or choice of frozen layers"
            own = "its cfg" if current is not source or not folder.cfg.is_file() else f"its cfg, {folder.cfg}"
            raise InputError(f"{folder.path} was trained with {what} than {current.path}; give {own}, {anew}")
        notice(f"{current.path} has changed since the checkpoint; its new settings apply from here on")
    source_text = state.source if source.path.resolve() == folder.cfg.resolve() else given
    state = replace(state, cfg=text, source=source_text, data=images.digest(), names=list(images.names))
    return Plan(architecture, recipe, images, state)


def _with_held_out(images: RunData, seed: int) -> RunData:
    whole = images.training
    if indices := hold_out(whole, seed=seed).tolist():
        notice(
            f"{whole} has no val split, so {len(indices):,} of its {len(whole):,} images are held out to measure mAP; "
            "--no-hold-out trains on them all"
        )
    return images.holding_out(indices)


def _as_first_release(source: Architecture, images: RunData, state: RunState) -> tuple[RunData, bool]:
    """Number the classes for a checkpoint that names none. Also returns whether it was trained on these images.

    Such a run took the order of the cfg's names if they listed the dataset's classes, and its digest covers that.
    """
    listed, owner = _listed_names(source)
    with suppress(InputError):
        if listed and (mapped := images.for_model(listed, owner)):
            # Roboflow's parent category then counted as class 0 of the dataset, so nothing was renumbered.
            shifted = images.training.format == "coco" and mapped.class_ids == tuple(range(1, source.classes))
            if state.data == mapped.digest(() if shifted else mapped.class_ids):
                return mapped, True
    if images.training.format == "coco" and len(images.names) + 1 == source.classes:
        names = source.path.with_suffix(".names")
        raise InputError(f"{source.path} has one class more than {images.training}; list its classes in {names}")
    apart = images.training.labels.spellings or images.names  # `dog` and `Dog` then had a number each
    return images.for_model(_padded(tuple(apart), source.classes), source.path), state.data == images.digest()


def _listed_names(source: Architecture) -> tuple[tuple[str, ...] | None, Path]:
    """The names that `detect` would give this cfg's classes, if there are any, and the file that says so."""
    if file := zoo.find_names(source):
        listed = tuple(read_names(file))
        if len(listed) == source.classes and not are_numbers(listed):
            return listed, file
    return None, source.path


def _has_classes_of(images: RunData, source: Architecture, listed: tuple[str, ...] | None) -> bool:
    if len(images.names) != source.classes:
        return False
    return listed is None or not by_name(images.names, listed) or -1 not in match_names(images.names, listed)


def _padded(names: tuple[str, ...], classes: int) -> tuple[str, ...]:
    return (*names[:classes], *map(str, range(len(names), classes)))


def _size_edits(source: Architecture, options: Options) -> Edits:
    edits: Edits = defaultdict(dict)
    if options.size:
        edits[source.net].update(width=str(options.size[0]), height=str(options.size[1]))
    return edits


def _edited(text: str, source: Architecture, edits: Edits) -> tuple[str, Architecture]:
    if (edited := edit_cfg(text, source, edits)) == text:
        return text, source
    with without_notices():  # those of `source` would come again
        return edited, Architecture.from_text(edited, f"{source.path} (as adapted)")
