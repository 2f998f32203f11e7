"""Finding objects in one video, from Python."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path

from yolo_engine.defaults import CONF, IOU
from yolo_engine.files import PathLike
from yolo_engine.inference import Detections, Detector
from yolo_engine.inference.names import Classes
from yolo_engine.media.feeds import RECONNECT, Feed
from yolo_engine.media.sources import existing_file
from yolo_engine.pipeline.pictures import DRAW, check_named, recording
from yolo_engine.pipeline.reading import Failure, video_results
from yolo_engine.pipeline.tracking import Tracking


def detect_video(
    detector: Detector,
    source: PathLike | int,
    conf: float = CONF,
    iou: float = IOU,
    *,
    out: PathLike | None = None,
    track: bool = False,
    count_lines: Sequence[Sequence[float]] = (),
    every_frame: bool = False,
    reconnect: float = RECONNECT,
    classes: Classes = None,
    agnostic: bool = False,
    max_detections: int | None = None,
    best_class: bool = False,
    best_in_cell: bool = False,
    clip: bool = True,
    keep_images: bool = True,
) -> Iterator[Detections]:
    """Yield the objects in each frame of a file, a stream's URL or a camera's number, with `frame`, `time` and `image`.

    `out` names an annotated MP4, which is saved also when the loop is left early or the source breaks off. A live
    source drops the frames that there is no time for, unless `every_frame` is set, and one that drops is retried
    for `reconnect` seconds. `track` yields `Tracks`, which have `track_ids`, and so does giving `count_lines`, each as
    (x1, y1, x2, y2), for their `counts`. The rest is as in a detector's call.
    """
    video, damage = Feed.parse(source) or existing_file(str(source)), None
    tracking = Tracking(conf, count_lines) if track or len(count_lines) else None
    conf = tracking.low_conf if tracking else conf
    stream = partial(
        detector.stream, conf=conf, iou=iou, classes=classes, agnostic=agnostic, max_detections=max_detections,
        best_class=best_class, best_in_cell=best_in_cell, clip=clip,
    )  # fmt: skip
    if out:
        check_named(Path(out), video, (".mp4",))
    items = video_results(stream, video, 0, keep_images or bool(out), every_frame, reconnect)
    sink = recording(Path(out), DRAW, named=True) if out else nullcontext(id)
    with sink as write, closing(items), suppress(GeneratorExit):
        for item in tracking(items) if tracking else items:
            if isinstance(item, Failure):
                damage = item.error
            else:
                write(item)
                yield item.found
    if damage:
        raise damage
