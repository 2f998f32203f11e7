"""The `detect` command."""

import json
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolo_engine.cli.common import Cfg, Device, Json, Weights, json_writer
from yolo_engine.errors import InputError, notice
from yolo_engine.progress import track

if TYPE_CHECKING:
    from concurrent.futures import Future

    from yolo_engine.inference import Detections
    from yolo_engine.media.gallery import Gallery


class Fit(str, Enum):
    stretch = "stretch"
    letterbox = "letterbox"


def run(
    cfg: Cfg,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Image files, folders or patterns. By default a sample photograph."),
    ] = None,
    weights: Weights = None,
    names: Annotated[Path | None, typer.Option(help="A .names file. By default it is found like the weights.")] = None,
    conf: Annotated[float, typer.Option(help="Keep scores above this.")] = 0.25,
    iou: Annotated[float, typer.Option(help="Drop a box that overlaps a better one by more than this.")] = 0.45,
    fit: Annotated[Fit | None, typer.Option(help="How images are resized. By default as the cfg says.")] = None,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Let different classes suppress each other.")] = False,
    max_detections: Annotated[int | None, typer.Option(help="Keep at most this many boxes in an image.")] = None,
    best_class: Annotated[bool, typer.Option("--best-class", help="Keep only the best class of a box.")] = False,
    best_in_cell: Annotated[bool, typer.Option("--best-in-cell", help="Keep only the best box of a cell.")] = False,
    device: Device = None,
    half: Annotated[bool, typer.Option("--half", help="On a GPU, run the network in float16.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where annotated pictures go. By default detections/, or none with --json."),
    ] = None,
    json_target: Json = None,
) -> None:
    """Find objects in images, list them and draw them."""
    from PIL.Image import DecompressionBombWarning

    from yolo_engine.inference import Detector
    from yolo_engine.inference.runtime import Selection
    from yolo_engine.media.gallery import Gallery
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_images

    warnings.simplefilter("ignore", DecompressionBombWarning)  # we hold images to a limit of our own
    selection = Selection(conf, iou, agnostic, max_detections, best_class, best_in_cell)
    _check_json_target(json_target)
    paths = find_images(sources or [SAMPLE])
    gallery = Gallery(out or Path("detections"), paths) if out or not json_target else None
    detector = Detector(cfg, weights, names=names, fit=fit.value if fit else None, device=device, half=half)

    skipped = 0

    def skip(_: object, error: InputError) -> None:
        nonlocal skipped
        skipped += 1
        if skipped == len(paths):
            raise error
        notice(f"skipped {error}")

    results = detector.stream(paths, on_error=skip, keep_images=gallery is not None, **vars(selection))
    inputs = [detector.architecture.path, *filter(None, (weights, names)), *paths]
    with json_writer(json_target, inputs) if json_target else nullcontext() as file:
        for found in track(_drawn(results, gallery) if gallery else results, "Detecting", len(paths)):
            if file:
                print(json.dumps(_record(found), allow_nan=False), file=file, flush=True)
            if json_target != "-":
                print(_listing(found))
    if skipped:
        notice(f"{skipped} of {len(paths)} images could not be read")
        raise typer.Exit(1)


def _check_json_target(target: str | None) -> None:
    """`detect yolov3 --json photo.jpg` takes the option for a switch, and would destroy the photograph."""
    from yolo_engine.media.images import IMAGE_SUFFIXES

    if target and Path(target).suffix.lower() in {*IMAGE_SUFFIXES, ".cfg", ".weights", ".names"}:
        raise InputError(f"--json would write over {target}; follow it with a .json file, or - for standard output")


def _drawn(results: Iterable["Detections"], gallery: "Gallery") -> Iterator["Detections"]:
    """Pass `results` on while a thread draws and saves them, a few pictures behind at most."""
    from concurrent.futures import ThreadPoolExecutor

    pending: deque[Future[None]] = deque()
    saved = []
    with ThreadPoolExecutor(2) as pool:
        for found in results:
            saved.append(gallery.reserve(Path(str(found.source))))
            pending.append(pool.submit(_draw, found, saved[-1]))
            if len(pending) > 4:
                pending.popleft().result()
            yield found
        for future in pending:
            future.result()
    what = saved[0] if len(saved) == 1 else f"{len(saved)} pictures in {gallery.folder}"
    notice(f"saved {typer.format_filename(what)}")


def _draw(found: "Detections", path: Path) -> None:
    from yolo_engine.media.drawing import draw_boxes
    from yolo_engine.media.gallery import save_annotated

    source = Path(str(found.source))
    in_color = found.image if found.image is not None and found.image.shape[2] == 3 else source
    labels = [f"{label} {score:.0%}" for label, score in zip(found.labels, found.scores, strict=True)]
    save_annotated(draw_boxes(in_color, found.boxes, labels, found.class_ids), path, source)


def _record(found: "Detections") -> dict[str, Any]:
    size = {"width": found.width, "height": found.height}
    return {"source": found.source, "frame": 0, **size, "detections": found.records()}


def _listing(found: "Detections") -> str:
    lines = [f"{typer.format_filename(str(found.source))} ({found.width} x {found.height}): {found.summary()}"]
    for label, score, box in zip(found.labels, found.scores.tolist(), found.boxes.tolist(), strict=True):
        lines.append(f"  {score:6.1%}  [{', '.join(f'{corner:4.0f}' for corner in box)}]  {label}")
    return "\n".join(lines)
