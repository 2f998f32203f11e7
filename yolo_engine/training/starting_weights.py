"""The weights from which a new run starts."""

import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch

from yolo_engine import run_files, zoo
from yolo_engine.darknet import Architecture, HeadLayer, bundled_cfgs, read_names
from yolo_engine.data.classes import by_name, match_names
from yolo_engine.errors import notice
from yolo_engine.nn import Network
from yolo_engine.training.recipe import NEVER, Recipe


def load_start(network: Network, weights: Path | None, recipe: Recipe, names: Sequence[str] = ()) -> str:
    """Load a whole model, a backbone or a model for other classes, prepare new heads, and say what was loaded.

    `weights` is a file, a run's folder, or else the name of a bundled model. `names` are the network's classes.
    """
    architecture = network.architecture
    if weights and (weights / run_files.BEST).is_file():
        weights /= run_files.BEST
    elif weights and not weights.is_file() and (bundled := bundled_cfgs().get(str(weights))):
        weights = zoo.find_weights(Architecture.from_cfg(bundled))
    loaded = network.load_weights(weights, partial=True) if weights else []
    fresh = [layer.index for layer in architecture.layers if layer.floats and layer.index not in loaded]
    if weights and not fresh:
        _reorder_classes(network, weights, names)
    if stuck := [index for index in fresh if recipe.rules[index].first_step == NEVER]:
        notice(f"{architecture.path}: frozen but not in --weights, and so random for good: {_runs(stuck, network)}")
    for head in architecture.head_layers:
        if head.head.flat:
            _expect_middling_boxes(network, head, fresh)
        elif head.sources[0] in fresh:
            _expect_background(network, head)
    if not loaded:
        return "Starting from random weights; --weights takes a model or a backbone to start from"
    if not fresh:
        return f"Loaded every layer from {weights}"
    return f"Loaded {_runs(loaded, network)} from {weights}; starting {_runs(fresh, network)} afresh"


@torch.no_grad()
def _reorder_classes(network: Network, weights: Path, names: Sequence[str]) -> None:
    """If the weights know the same classes in another order, move what they know of each to its new number."""
    file = run_files.beside(weights, run_files.NAMES) or weights.with_suffix(".names")
    known = read_names(file) if file.is_file() else []
    if len(known) != len(names) or not by_name(names, known):
        return
    order = match_names(names, known).tolist()
    if sorted(order) != list(range(len(names))):
        return
    for layer in network.architecture.head_layers:
        feeder, groups = network.architecture.class_layer(layer)
        if feeder is not None:
            outputs, count = torch.arange(feeder.shape.channels), len(names)
            rows = (outputs[: groups * count] if layer.head.flat else outputs).view(groups, -1)[:, -count:]
            for array in network.layers[feeder.index].arrays().values():
                array[rows] = array[rows[:, order]]


@torch.no_grad()
def _expect_background(network: Network, layer: HeadLayer) -> None:
    """Start a new head at its anchors and at "no object", so that its first gradients do not wreck the layers below."""
    head, arrays = layer.head, network.layers[layer.sources[0]].arrays()
    if arrays.keys() != {"kernel", "bias"}:
        return
    arrays["kernel"].mul_(0.1)
    bias = arrays["bias"].view(head.slots, -1)
    squared = head.scoring != "logistic"  # these learn through the logistic's slope, which is flat far out
    bias[:, -head.classes - 1] = -2.5 if squared else -4.5
    if not squared:
        bias[:, -head.classes :] = -math.log(max(head.classes - 1, 1))


def _expect_middling_boxes(network: Network, layer: HeadLayer, fresh: Sequence[int]) -> None:
    """Start a new YOLOv1 head with boxes in the middle of their cells. Its loss is slow to undo random sizes."""
    head, architecture = layer.head, network.architecture
    reached = set(layer.sources)
    for spec in reversed(architecture.layers):  # back through the layers that only rearrange
        if spec.index in reached and not spec.floats:
            reached.update(spec.sources)
    last = [network.layers[index] for index in fresh if index in reached]
    arrays = [
        one.arrays() for one in last if one.arrays().keys() == {"kernel", "bias"} and one.spec.activation == "linear"
    ]
    if not arrays:
        return
    sizes = torch.linspace(0.45, 0.65, head.num)[:, None].expand(-1, 2) ** (1 if head.sqrt else 2)
    boxes = torch.cat([torch.full_like(sizes, 0.5), sizes], 1).flatten().repeat(head.side**2)
    wanted = torch.cat([torch.zeros(head.channels - len(boxes)), boxes])
    # Gradients carry each wanted value back to the bias that it comes from.
    raw = network.eval()(torch.zeros(1, *architecture.input))[architecture.head_layers.index(layer)].flatten()
    biases = [array["bias"] for array in arrays]
    sums, counts = (
        torch.autograd.grad(raw, biases, each, retain_graph=True) for each in (wanted, torch.ones_like(raw))
    )
    network.train()
    with torch.no_grad():
        for array, total, count in zip(arrays, sums, counts, strict=True):
            array["kernel"].mul_(0.1)
            array["bias"].copy_(total / count.clamp(min=1))


def _runs(indices: Sequence[int], network: Network) -> str:
    """Such as "layers 0-14, 18". Layers with no arrays do not break a run."""
    chosen = set(indices)
    holders = [layer.index for layer in network.architecture.layers if layer.floats]
    runs = [list(run) for inside, run in groupby(holders, chosen.__contains__) if inside]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"layer{'s' * (len(indices) > 1)} {listed}"
