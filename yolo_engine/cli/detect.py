"""The `detect` command."""

from functools import partial
from itertools import combinations
from operator import methodcaller
from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Json, Sources, conclude
from yolo_engine.cli.options import BoxOptions, ModelOptions, TileOptions
from yolo_engine.errors import InputError, notice
from yolo_engine.files import is_stdout
from yolo_engine.media.feeds import RECONNECT


def run(
    cfg: Cfg,
    sources: Sources = None,
    *,
    model: ModelOptions,
    boxes: BoxOptions,
    tiles: TileOptions,
    track: Annotated[bool, typer.Option("--track", help="Give each object in a video a track_id.")] = False,
    count_line: Annotated[
        list[str] | None,
        typer.Option(metavar="X1,Y1,X2,Y2", help="Track, and count what crosses this line, in pixels or fractions."),
    ] = None,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Let a live source fall behind rather than drop frames.")
    ] = False,
    reconnect: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to retry a stream that drops; inf is for ever.")
    ] = RECONNECT,
    hide_labels: Annotated[bool, typer.Option("--hide-labels", help="Draw the boxes with no text.")] = False,
    hide_scores: Annotated[bool, typer.Option("--hide-scores", help="Draw the names with no scores.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where annotated pictures and videos go; for one source, also a .jpg or .mp4. "
            "By default detections/, unless another output is asked for.",
        ),
    ] = None,
    json_target: Json = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a row for each detection; - is standard output.")
    ] = None,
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
    from yolo_engine import pipeline
    from yolo_engine.distributed import join_team
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_sources, is_video
    from yolo_engine.pipeline import csv_file, pictures, text
    from yolo_engine.pipeline.driver import is_live

    sources = model.take_weights(sources or [])
    if str(result_json) == "-":
        raise InputError("--result-json takes the name of a file; for standard output, use --json -")
    table = csv and ("-" if is_stdout(csv) else str(csv))
    targets = {"--json": json_target, "--csv": table, "--result-json": result_json}
    for (first, one), (second, other) in combinations(targets.items(), 2):
        if one and other and Path(one).resolve() == Path(other).resolve():
            raise InputError(f"{first} and {second} name one file; give each its own")
    if labels and save_labels:
        raise InputError("give either --labels, for a folder, or --save-labels, to keep them with the images")
    if not any((*targets.values(), labels, save_labels, crops)):
        out = out or Path("detections")
        cfg = cfg if sources else _demonstrated(cfg, model)

    tracking = None
    if track or count_line:
        from yolo_engine.pipeline.tracking import Tracking

        tracking = Tracking(boxes.conf, count_line or ())
        boxes.conf = tracking.low_conf

    with join_team(model.device) as team:
        with team.one_voice():
            found = find_sources(sources or [SAMPLE])
            if tracking and not any(map(is_video, found)):
                raise InputError("--track and --count-line follow objects through a video, and no source is one")
            detector = tiles.apply(model.detector(cfg, device=team.device))
        team.agree((Path(str(source)).name for source in found), detector.files)
        options, skips, live = boxes.arguments(detector.names), pipeline.Skips(), is_live(found)
        inputs = [*detector.files, *(source for source in found if isinstance(source, Path))]
        draw = methodcaller("draw", hide_labels=hide_labels, hide_scores=hide_scores)
        sinks: list[pipeline.Sink] = [text.frame_rate()]
        sinks += [text.json_lines(json_target, inputs, live)] if json_target else []
        sinks += [csv_file.csv_rows(table, inputs, live, [*found, *detector.names])] if table else []
        sinks += [text.darknet_json(result_json, inputs, live)] if result_json else []
        if labels or save_labels:
            from yolo_engine.pipeline.labels import label_files  # which imports the readers of datasets

            sinks += [label_files(labels, found, detector.names, skips, classes=options["classes"], given=sources)]
        for_people = "-" not in (json_target, table)
        sinks += [text.listing()] if for_people else []
        sinks += [text.crossings(print if for_people else notice)] if count_line else []
        sinks += [text.progress(found)]
        picture_sinks = [pictures.annotated(out, found, skips, draw)] if out else []
        picture_sinks += [pictures.crops(crops, found, skips)] if crops else []
        pipeline.run(
            partial(detector.stream, clip=False, **options), found, sinks, skips,
            picture_sinks=picture_sinks, steps=[tracking] if tracking else [], team=team,
            every_frame=every_frame, reconnect=reconnect,
        )  # fmt: skip
    conclude(skips, len(found))


def _demonstrated(cfg: str, model: ModelOptions) -> str:
    """The cfg to show on the sample photograph. A demonstration starts no large download of YOLOv1."""
    from yolo_engine import zoo
    from yolo_engine.darknet import Architecture

    if model.weights or model.names or model.int8:
        return cfg
    architecture = Architecture.from_cfg(cfg)
    known = zoo.identify(architecture)
    if not (known and known.name.startswith("yolov1")) or zoo.weights_at_hand(architecture):
        return cfg
    how = "name a picture of your own after CFG, which downloads them" if known.urls else "train it"
    if known.lost:
        how = "train it or give a copy with --weights, since the published file is reported lost"
    notice(f"Showing the included yolov1-nano, as the weights of {known.name} are not here. For the full model, {how}.")
    return str(zoo.BUNDLED / "cfg/yolov1-nano.cfg")
