"""The `anchors` command."""

from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolo_engine.cli.common import Data, Fit, Json, Size, parse_size, print_table, write_json
from yolo_engine.errors import InputError
from yolo_engine.files import refuse_overwrite

if TYPE_CHECKING:
    import numpy as np

    from yolo_engine.darknet import Architecture
    from yolo_engine.data import Dataset

_K, _SIZE, _SWEEP = 5, (416, 416), 12
_REGION_STRIDE = 32


class Distance(StrEnum):
    iou = "iou"
    euclidean = "euclidean"


class Update(StrEnum):
    direct = "direct"
    median = "median"
    mean = "mean"


def run(
    data: Data,
    k: Annotated[int | None, typer.Option("-k", help="How many anchors. By default 5, or as many as --cfg's.")] = None,
    split: Annotated[str | None, typer.Option(help="By default train.")] = None,
    cfg: Annotated[str | None, typer.Option(help="Compare with this cfg's anchors, and write lines for it.")] = None,
    size: Size = None,
    fit: Annotated[Fit | None, typer.Option(help="How images are resized. By default as the cfg says.")] = None,
    distance: Annotated[Distance, typer.Option(help="Between a box and a centre.")] = Distance.iou,
    update: Annotated[
        Update | None, typer.Option(help="How centres move. By default direct, or mean for euclidean.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed and boxes give the same anchors.")] = 0,
    restarts: Annotated[int, typer.Option(help="Keep the best of this many runs.")] = 10,
    sweep: Annotated[int | None, typer.Option(metavar="K", min=1, help="Also try every k from 1 to K.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the sweep, by default to 12.")] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Reproduce Table 1 of the YOLOv2 paper instead.")] = False,
    json_target: Json = None,
) -> None:
    """Cluster a dataset's box sizes into anchors."""
    from yolo_engine.anchors import anchor_count, average_iou, box_sizes, cluster, current_anchors
    from yolo_engine.anchors.kmeans import sweep_k
    from yolo_engine.darknet import Architecture
    from yolo_engine.data import load_dataset

    if paper and (k is not None or cfg or size or fit or update or sweep or plot or distance != Distance.iou):
        raise InputError("--paper sets the method itself; it takes only --split, --seed, --restarts and --json")
    if plot:
        from yolo_engine.plotting import check_plot_path

        check_plot_path(plot)
        if json_target and Path(json_target).resolve() == plot.resolve():
            raise InputError("--json and --plot name one file; give each its own")
    input_size = parse_size(size)
    if input_size and not min(input_size):
        raise InputError(f"--size must be at least 1, not {size}")
    architecture = Architecture.from_cfg(cfg, input_size) if cfg else None
    if architecture:
        input_size = architecture.input_size
    input_size = input_size or _SIZE
    current = current_anchors(architecture) if architecture else None
    dataset = load_dataset(data, split)
    dataset.verify(images=False)
    inputs = [*dataset.files(), *([architecture.path] if architecture else [])]
    for output in (plot, json_target):
        if output:
            refuse_overwrite(output, inputs)
    if paper:
        return _run_paper(dataset, seed, restarts, json_target)

    letterbox = fit == Fit.letterbox if fit else bool(architecture and architecture.letterbox)
    sizes = box_sizes(dataset, input_size if letterbox else None)
    fit_k = partial(
        cluster, sizes, distance=distance.value, update=update and update.value, seed=seed, restarts=restarts
    )
    found = fit_k(k if k is not None else anchor_count(architecture) if architecture else _K)
    tried = sweep_k(sizes, sweep or max(_SWEEP, len(found.anchors)), fit_k) if sweep or plot else []
    result = {
        "anchors": found.anchors.tolist(),
        "avg_iou": found.avg_iou,
        "boxes": len(sizes),
        "split": dataset.split,
        "size": input_size,
        "fit": "letterbox" if letterbox else "stretch",
        "current_avg_iou": None if current is None else average_iou(sizes, current),
        "lines": list(_cfg_lines(found.anchors, architecture) if architecture else _lines(found.anchors, input_size)),
        "sweep": [{"k": len(each.anchors), "avg_iou": each.avg_iou} for each in tried],
    }
    if plot:
        from yolo_engine.anchors.plots import plot_sweep

        plot_sweep(plot, sizes, tried, found, current, input_size[0] / input_size[1])
    if json_target != "-":
        _print_result(dataset, result, cfg)
    if json_target:
        write_json(json_target, result)


def _cfg_lines(anchors: np.ndarray, architecture: Architecture) -> Iterator[str]:
    from yolo_engine.anchors import head_settings

    for layer, settings in zip(architecture.head_layers, head_settings(anchors, architecture), strict=True):
        yield from _block(f"[{layer.section.name}] at {layer.section.where()}", settings)
        slots = len(settings["mask"].split(",")) if "mask" in settings else int(settings["num"])
        if slots != layer.head.slots:
            yield f"# and in the layer before it: filters={layer.shape.channels // layer.head.slots * slots}"


def _lines(anchors: np.ndarray, size: tuple[int, int]) -> Iterator[str]:
    """With no cfg to go by: one [region] head, and [yolo] heads of three anchors each if that works out."""
    from yolo_engine.anchors.units import region_settings, yolo_settings

    k, pixels = len(anchors), anchors * size
    yield from _block(f"[region], in cells of {_REGION_STRIDE} pixels", region_settings(pixels / _REGION_STRIDE))
    masks = [range(k)] if k % 3 else [range(first, first + 3) for first in range(k - 3, -1, -3)]
    for number, mask in enumerate(masks, 1):
        which = f" {number} of {len(masks)}, from the coarsest grid" if len(masks) > 1 else ""
        yield from _block(f"[yolo]{which}, in pixels", yolo_settings(pixels, mask))


def _block(title: str, settings: dict[str, str]) -> list[str]:
    return [f"# {title}", *(f"{key}={value}" for key, value in settings.items())]


def _print_result(dataset: Dataset, result: dict[str, Any], cfg: str | None) -> None:
    width, height = result["size"]
    print(f"{dataset}: {result['boxes']} boxes, for an input of {width} x {height} ({result['fit']})\n")
    if result["sweep"]:
        print_table(("k", "average IoU"), [(row["k"], f"{row['avg_iou']:.1%}") for row in result["sweep"]], ())
        print()
    current = f", against {result['current_avg_iou']:.1%} with those of {cfg}" if cfg else ""
    print(f"Average IoU {result['avg_iou']:.1%} with {len(result['anchors'])} anchors{current}")
    for line in result["lines"]:
        print(f"\n{line}" if line.startswith("# [") else line)


def _run_paper(dataset: Dataset, seed: int, restarts: int, json_target: str | None) -> None:
    from yolo_engine.anchors.yolo9000_table import table_1

    table = table_1(dataset, seed, restarts)
    if json_target != "-":
        print(f"Average IoU on {dataset}, beside the YOLOv2 paper's on VOC 2007\n")
        rows = [(*row[:2], *("-" if value is None else f"{100 * value:.1f}" for value in row[2:])) for row in table]
        print_table(
            ("boxes from", "k", "paper", "image fractions", "short side 600", "with difficult", "our default"), rows
        )
    if json_target:
        write_json(json_target, {"table": [row._asdict() for row in table]})
