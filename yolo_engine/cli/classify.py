"""The `classify` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from yolo_engine.cli.common import Cfg, Json, Sources, conclude
from yolo_engine.cli.options import ClassifierOptions


def run(
    cfg: Cfg,
    sources: Sources = None,
    *,
    model: ClassifierOptions,
    top: Annotated[int, typer.Option(help="Give this many classes for each image.")] = 5,
    json_target: Json = None,
) -> None:
    """Say what images show, with a classifier such as darknet19."""
    from yolo_engine import pipeline
    from yolo_engine.distributed import join_team
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_sources
    from yolo_engine.pipeline import text
    from yolo_engine.pipeline.driver import is_live

    sources = model.take_weights(sources or [])
    with join_team(model.device) as team:
        with team.one_voice():
            found = find_sources(sources or [SAMPLE])
            classifier = model.classifier(cfg, device=team.device)
        team.agree((Path(str(source)).name for source in found), classifier.files)
        skips, inputs = pipeline.Skips(), [*classifier.files, *(path for path in found if isinstance(path, Path))]
        sinks: list[pipeline.Sink] = [text.frame_rate()]
        sinks += [text.class_lines(json_target, inputs, is_live(found))] if json_target else []
        sinks += [text.class_listing()] if json_target != "-" else []
        sinks += [text.progress(found, "Classifying")]
        pipeline.run(partial(classifier.stream, top=top), found, sinks, skips, team=team)
    conclude(skips, len(found))
