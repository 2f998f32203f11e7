"""Refitting a cfg to a dataset, by editing its lines in place. Nothing here imports torch."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_engine import anchors
from yolo_engine.darknet import Architecture, read_names
from yolo_engine.darknet.editing import Edits, edit_cfg
from yolo_engine.darknet.layers.learned import Connected
from yolo_engine.data import Dataset
from yolo_engine.errors import InputError, notice
from yolo_engine.files import atomic_path, refuse_overwrite
from yolo_engine.ops.types import Size

EPOCHS = 40
ENLARGED_EPOCHS = 30  # where the input was enlarged, which makes each step dearer
MIN_STEPS = 500
ENLARGEMENT, LARGEST_SIDE = 1.3, 416  # of an input too small for the objects; benchmarks/bccd.py gains most from this
SMALL_OBJECT_CELLS = 2  # along the side of an object, on the finest grid
MINI_BATCH_GIB = 2  # of layer outputs; training needs about three times as much
SMALL_NETWORK = 2_000_000  # parameters


@dataclass(frozen=True)
class Refit:
    """A refitted cfg."""

    text: str
    architecture: Architecture
    names: tuple[str, ...]
    anchor_iou: float | None  # the boxes' mean IoU with their best anchor; None for YOLOv1


def refit(source: Architecture, dataset: Dataset, out: Path, size: Size | None = None) -> Refit:
    """Set the classes, the filters before each head, the anchors, a schedule and perhaps the size. Other lines stay."""
    if not source.heads:
        raise InputError(f"{source.path} has no [yolo], [region] or [detection] section to refit")
    dataset.verify(images=False)
    edits: Edits = defaultdict(dict)
    anchor_iou = add_edits(edits, source, dataset, len(dataset.names), size=size)
    text = edit_cfg(source.path.read_bytes().decode("utf-8-sig", "surrogateescape"), source, edits)
    return Refit(text, Architecture.from_text(text, out), dataset.names, anchor_iou)


def add_edits(
    edits: Edits,
    source: Architecture,
    dataset: Dataset,
    classes: int,
    epochs: int | None = None,
    size: Size | None = None,
) -> float | None:
    """Add all the edits of a refit. Returns `Refit.anchor_iou`."""
    _fit_classes(source, classes, edits)
    _thaw(source, edits)
    larger = None if size else _larger_size(source, dataset)
    if size := size or larger:
        edits[source.net].update(width=str(size[0]), height=str(size[1]))
        source = source.resized(*size)
    usual_epochs = ENLARGED_EPOCHS if larger else EPOCHS
    edits[source.net].update(_schedule(source, len(dataset), epochs, usual_epochs))
    return _fit_anchors(source, dataset, edits)


def add_epochs(edits: Edits, source: Architecture, images: int, epochs: int | None) -> None:
    """Add the edits that stretch or shrink the cfg's own schedule to `epochs`, if that is given."""
    net = source.net
    if epochs is None:
        return
    batch, subdivisions = net.integer("batch", 1, low=1), net.integer("subdivisions", 1, low=1)
    steps = math.ceil(epochs * images / max(batch // subdivisions * subdivisions, 1))
    if steps == (before := net.integer("max_batches", 0, low=0)):
        return
    edits[net]["max_batches"] = str(steps)
    if net.integer("burn_in", 0) > steps // 10:
        edits[net]["burn_in"] = str(steps // 10)
    for key in ("steps", "step", "sgdr_cycle"):
        if before and key in net:
            scaled = (math.ceil(step * steps / before) if step > 0 else step for step in net.integers(key))
            edits[net][key] = ",".join(map(str, scaled))


def save(result: Refit, source: Architecture, dataset: Dataset) -> tuple[Path, Path]:
    """Write the cfg, and the names beside it. Returns both paths.

    Neither replaces a file that says something else: it may hold edits, or the anchors that weights were trained with.
    """
    cfg = result.architecture.path
    if cfg.suffix.lower() != ".cfg":
        raise InputError(f"{cfg}: --out names the new cfg, so it must end in .cfg")
    names = cfg.with_suffix(".names")
    refuse_overwrite(cfg, [source.path])
    content = result.text.encode("utf-8", "surrogateescape")
    if cfg.is_file() and cfg.read_bytes() not in (content, b""):
        raise InputError(f"{cfg} already exists with other settings; delete it, or choose another name for --out")
    listed = tuple(read_names(names)) if names.exists() else None
    if listed != result.names and (dataset.named or len(listed or ()) != len(result.names)):
        refuse_overwrite(names, [source.path.with_suffix(".names"), *dataset.index_files])
        if listed is not None:
            raise InputError(f"{names} already exists and lists other classes; choose another name for --out")
        with atomic_path(names) as draft:
            draft.write_text("".join(f"{name}\n" for name in result.names), encoding="utf-8")
    with atomic_path(cfg) as draft:
        draft.write_bytes(content)
    return cfg, names


def _fit_classes(source: Architecture, classes: int, edits: Edits) -> None:
    for layer in source.head_layers:
        layer.refuse_tree("refitting")
        head, (feeder, per_class) = layer.head, source.class_layer(layer)
        edits[layer.section].update(classes=str(classes), counters_per_class=None)
        if classes == head.classes:
            continue
        if feeder is None:
            needed = "[connected]" if head.flat else "[convolutional]"
            raise layer.section.error(f"can be refitted only if a {needed} comes just before it; edit it by hand")
        key = "output" if isinstance(feeder, Connected) else "filters"
        edits[feeder.section][key] = str(feeder.shape.channels + per_class * (classes - head.classes))
        # Its old weights no longer fit, so it has to learn.
        edits[feeder.section]["dont_update"] = None
        if not feeder.section.number("learning_rate", 1):
            edits[feeder.section]["learning_rate"] = None


def _larger_size(source: Architecture, dataset: Dataset) -> Size | None:
    """A somewhat larger input, if a class is small for a small network's grids and the images have the detail."""
    factor = min(ENLARGEMENT, LARGEST_SIDE / max(source.input_size))
    width, height = (round(side * factor) // 32 * 32 for side in source.input_size)
    if width <= source.input.width or height <= source.input.height or any(head.flat for head in source.heads):
        return None
    labels, finest = dataset.labels, max(layer.grid for layer in source.head_layers)
    cells = np.sqrt(((labels.boxes[:, 2:] - labels.boxes[:, :2]) * finest).prod(1))
    small = np.bincount(labels.class_ids, cells < SMALL_OBJECT_CELLS) > np.bincount(labels.class_ids) / 2
    with suppress(InputError):  # the images are not here, or the network is tied to its size
        some = dataset.subset(range(0, len(dataset), len(dataset) // 50 + 1))
        if small.any() and (np.median(some.image_sizes, 0) >= (width, height)).all() and source.resized(width, height):
            notice(
                f"{dataset.names[small.argmax()]} is a small class for the input of {source.path}, "
                f"so the refit takes {width} x {height}; --size chooses another"
            )
            return width, height
    return None


def _thaw(source: Architecture, edits: Edits) -> None:
    """These keys were set for another schedule and dataset, and would keep most of the network from learning."""
    for layer in source.layers:
        for key in ("stopbackward", "train_only_bn"):
            if layer.section.flag(key):
                edits[layer.section][key] = None
                notice(layer.section.describe(f"sets {key}, which the refit turns off so that every layer learns", key))


def _fit_anchors(source: Architecture, dataset: Dataset, edits: Edits) -> float | None:
    if not (count := anchors.anchor_count(source)):
        return None
    sizes = anchors.box_sizes(dataset, source.input_size if source.letterbox else None)
    try:
        found = anchors.cluster(sizes, count, seed=0)
    except InputError:
        notice(
            f"{dataset} has {len(np.unique(sizes, axis=0))} sizes of box, too few for {count} anchors; the cfg's stay"
        )
        return anchors.average_iou(sizes, anchors.current_anchors(source))
    for layer, settings in zip(source.head_layers, anchors.head_settings(found.anchors, source), strict=True):
        edits[layer.section].update(settings)
    return found.avg_iou


def _schedule(source: Architecture, images: int, epochs: int | None, usual_epochs: int) -> dict[str, str | None]:
    """For fine-tuning: AdamW, a linear warm-up, one cosine, and an average over about the last tenth of the steps."""
    batch = 8 if images < 1000 else 16 if images < 5000 else 32 if images < 20_000 else 64
    usual = max(math.ceil(usual_epochs * images / batch / 100) * 100, MIN_STEPS)
    steps = math.ceil(epochs * images / batch) if epochs else usual
    room = MINI_BATCH_GIB * 2**30 / (4 * sum(layer.shape.size for layer in source.layers))
    mini_batch = min(batch, 16, 2 ** max(int(math.log2(room)), 1))
    parameters = sum(layer.parameters for layer in source.layers)
    # YOLOv1's connected layers sum thousands of inputs with no batch norm after them, so they need small steps.
    connected = isinstance(source.class_layer(source.head_layers[-1])[0], Connected)
    rate = 0.0001 if connected else 0.002 if parameters < SMALL_NETWORK else 0.0005
    settings = {
        "batch": batch,
        "subdivisions": batch // mini_batch,
        "max_batches": steps,
        "optimizer": "adamw",
        "learning_rate": rate,
        "burn_in": min(steps // 20, 1000),
        "power": 1,
        "policy": "sgdr",
        "ema_decay": round(1 - 10 / min(max(steps, 20), 50_000), 4),
    }
    stale = ("steps", "scales", "sgdr_cycle", "learning_rate_min", "adam", "ema_alpha")
    return {key: str(value) for key, value in settings.items()} | dict.fromkeys(stale)
