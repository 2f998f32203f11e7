"""The `detect` command."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Device, Fit, Half, Int8, Json, Names, RuntimeName, Size, Weights, parse_size
from yolo_engine.errors import InputError


def run(
    cfg: Cfg,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="Images, videos, folders, patterns, stream URLs or camera numbers. By default a sample photograph.",
        ),
    ] = None,
    weights: Weights = None,
    names: Names = None,
    conf: Annotated[float, typer.Option(help="Keep scores above this.")] = 0.25,
    iou: Annotated[float, typer.Option(help="Drop a box that overlaps a better one by more than this.")] = 0.45,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Keep only these classes, by name or number.")
    ] = None,
    size: Size = None,
    fit: Annotated[Fit | None, typer.Option(help="How images are resized. By default as the cfg says.")] = None,
    tile: Annotated[bool, typer.Option("--tile", help="Look for small objects in overlapping tiles too.")] = False,
    tile_size: Annotated[
        str | None, typer.Option(metavar="N|WxH", help="Tile at this size. By default the network's input size.")
    ] = None,
    tile_overlap: Annotated[float | None, typer.Option(help="Tile with this overlap. By default 0.2.")] = None,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Let different classes suppress each other.")] = False,
    max_detections: Annotated[int | None, typer.Option(help="Keep at most this many boxes in an image.")] = None,
    best_class: Annotated[bool, typer.Option("--best-class", help="Keep only the best class of a box.")] = False,
    best_in_cell: Annotated[bool, typer.Option("--best-in-cell", help="Keep only the best box of a cell.")] = False,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Let a live source fall behind rather than drop frames.")
    ] = False,
    device: Device = None,
    runtime: RuntimeName = None,
    half: Half = False,
    int8: Int8 = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where annotated pictures and videos go; for one source, also a .jpg or .mp4. "
            "By default detections/, unless another output is asked for.",
        ),
    ] = None,
    json_target: Json = None,
    result_json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write Darknet's result.json.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write YOLO label files, but none over another.")
    ] = None,
    save_labels: Annotated[
        bool, typer.Option("--save-labels", help="As --labels, but where training looks for each image's labels.")
    ] = False,
    crops: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each object as a picture of its own.")] = None,
) -> None:
    """Find objects in images and videos, list them and draw them."""
    from PIL.Image import DecompressionBombWarning

    from yolo_engine.cli.detect_progress import with_progress
    from yolo_engine.cli.detect_report import Report
    from yolo_engine.cli.detect_stopping import stopping_cleanly
    from yolo_engine.inference import Detector
    from yolo_engine.inference.job import Job
    from yolo_engine.inference.shards import join_shards
    from yolo_engine.inference.tiling import OVERLAP, AnyDetector, TiledDetector
    from yolo_engine.media.feeds import refuse_url
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_sources
    from yolo_engine.runtimes.base import Selection

    warnings.simplefilter("ignore", DecompressionBombWarning)  # we hold images to a limit of our own
    weights, sources = _split_weights(weights, sources or [])
    refuse_url(cfg, weights, names, int8, out, labels, crops)
    selection = Selection(conf, iou, agnostic, max_detections, best_class, best_in_cell, clip=False)
    if not any((out, json_target, result_json, labels, save_labels, crops)):
        out = Path("detections")
    with join_shards() as shard:
        with shard.one_voice():
            found = find_sources(sources or [SAMPLE])
            job = Job(found, out, crops, every_frame)
            report = Report(found, json_target, result_json, labels, save_labels)
            model = Detector(
                cfg, weights, names=names, fit=fit and Fit(fit).value, device=shard.device(device), half=half,
                size=parse_size(size), runtime=runtime, int8=int8,
            )  # fmt: skip
        detector: AnyDetector = model
        if tile or tile_size or tile_overlap is not None:
            overlap = OVERLAP if tile_overlap is None else tile_overlap
            detector = TiledDetector(model, parse_size(tile_size, "--tile-size"), overlap)
        work = partial(job.run, detector, classes=_parse_classes(classes, model.names), **vars(selection))
        with stopping_cleanly(job, found), closing(shard.merge(found, work, model.names)) as results:
            if shard.leads:
                inputs = [model.architecture.path, *filter(None, (model.weights, names, int8))]
                with closing(with_progress(results, found, job)) as shown:
                    report.write(shown, inputs, job.stop)
            else:
                list(results)  # empty: they go to the leader
    if report.skipped:
        raise typer.Exit(1)


def _split_weights(weights: Path | None, sources: list[str]) -> tuple[Path | None, list[str]]:
    """Darknet's order is `detect CFG WEIGHTS IMAGE`. Skipping that file as no image would run other weights."""
    if not sources or not sources[0].lower().endswith(".weights"):
        return weights, sources
    if weights:
        raise InputError("the weights are given twice; give them either after CFG or with --weights")
    return Path(sources[0]), sources[1:]


def _parse_classes(options: Sequence[str] | None, names: Sequence[str]) -> list[str] | None:
    """`--classes` may be repeated, and may list several with commas, unless the commas are part of a name."""
    if not options:
        return None
    return [word.strip() for option in options for word in ([option] if option in names else option.split(","))]
