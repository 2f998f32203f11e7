"""Finding objects in video files, streams and cameras. PyAV is imported only once a video is opened."""

from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.detections import Detections
from yolo_engine.media.feeds import Feed
from yolo_engine.media.sources import existing_file

if TYPE_CHECKING:
    import numpy as np

    from yolo_engine.inference.tiling import AnyDetector
    from yolo_engine.media.video import VideoReader


def detect_video(
    detector: AnyDetector,
    source: PathLike | int,
    conf: float = 0.25,
    iou: float = 0.45,
    *,
    out: PathLike | None = None,
    every_frame: bool = False,
    **options: Any,
) -> Iterator[Detections]:
    """Yield the objects in each frame of a file, a stream's URL or a camera's number, with `frame`, `time` and `image`.

    `out` names an annotated MP4, which is saved also when the loop is left early or the source breaks off. A live
    source drops the frames that there is no time for, unless `every_frame` is set. `options` are those of a call.
    """
    from yolo_engine.media.recording import record
    from yolo_engine.media.video import VideoReader

    damage = None
    with (
        VideoReader(Feed.parse(source) or existing_file(str(source)), every_frame) as video,
        record(Path(out), video) if out else nullcontext() as add,
        suppress(GeneratorExit),
    ):
        for outcome in frame_outcomes(detector, video, conf=conf, iou=iou, **options):
            if isinstance(outcome, InputError):
                damage = outcome
                break
            if add:
                add(outcome.draw(), outcome.time or 0)
            yield outcome
    if damage:
        raise damage


def frame_outcomes(detector: AnyDetector, video: VideoReader, **options: Any) -> Iterator[Detections | InputError]:
    """The result of each frame and then, if the video is damaged, the error that says so."""
    waiting: deque[Any] = deque()  # the frames that the detector has taken and not yet answered
    damage = []

    def frames() -> Iterator[np.ndarray]:
        try:
            for frame in video:
                waiting.append(frame)
                yield frame.pixels
        except InputError as error:
            damage.append(error)

    # A stream reads ahead to fill its batches, by when a live frame would be stale.
    results = (
        (detector(pixels, **options) for pixels in frames()) if video.live else detector.stream(frames(), **options)
    )
    for found in results:
        number, seconds, pixels = waiting.popleft()
        yield replace(found, source=str(video.source), image=pixels, frame=number, time=seconds)
    yield from damage
