"""The `detect` command."""

import warnings
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Json
from yolo_engine.cli.options import BoxOptions, ModelOptions, TileOptions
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
    *,
    model: ModelOptions,
    boxes: BoxOptions,
    tiles: TileOptions,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Let a live source fall behind rather than drop frames.")
    ] = False,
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
    from yolo_engine.inference.job import Job
    from yolo_engine.inference.shards import join_shards
    from yolo_engine.media.feeds import refuse_url
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_sources

    warnings.simplefilter("ignore", DecompressionBombWarning)  # we hold images to a limit of our own
    model.weights, sources = _split_weights(model.weights, sources or [])
    refuse_url(out, labels, crops)
    if not any((out, json_target, result_json, labels, save_labels, crops)):
        out = Path("detections")
    with join_shards() as shard:
        with shard.one_voice():
            found = find_sources(sources or [SAMPLE])
            job = Job(found, out, crops, every_frame)
            report = Report(found, json_target, result_json, labels, save_labels)
            detector = tiles.apply(model.detector(cfg, device=shard.device(model.device)))
        work = partial(job.run, detector, clip=False, **boxes.arguments(detector.names))
        with stopping_cleanly(job, found), closing(shard.merge(found, work, detector.names)) as results:
            if shard.leads:
                with closing(with_progress(results, found, job)) as shown:
                    report.write(shown, detector.files, job.stop)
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
