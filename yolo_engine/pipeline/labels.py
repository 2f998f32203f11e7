"""The sink that writes YOLO label files, for pre-labelling."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from yolo_engine.errors import InputError, notice
from yolo_engine.inference.outputs import write_labels
from yolo_engine.media.gallery import Gallery
from yolo_engine.media.images import SAMPLE
from yolo_engine.media.sources import Source, is_video
from yolo_engine.pipeline.driver import Write
from yolo_engine.pipeline.reading import Result


@contextmanager
def label_files(folder: Path | None, sources: Sequence[Source]) -> Iterator[Write]:
    """Write a label file for each still image that has none: in `folder`, or else where training looks for it."""
    images = [source for source in sources if isinstance(source, Path) and not is_video(source)]
    if SAMPLE in images:
        raise InputError("labels are for your own images; name them, as in `detect CFG photos --labels DIR`")
    if not images:
        raise InputError("label files belong to still images; for a video, use --json")
    gallery = Gallery(folder, sources) if folder else None
    written = kept = 0

    def write(result: Result) -> None:
        nonlocal written, kept
        if result.found.time is None:
            is_new = write_labels(result.found, gallery.mirror(result.source).with_suffix(".txt") if gallery else None)
            written, kept = written + is_new, kept + (not is_new)

    try:
        yield write
    finally:
        if written or kept:
            notice(
                f"wrote {written} label file(s)" + f"; {kept} existed already and were left as they are" * (kept > 0)
            )
