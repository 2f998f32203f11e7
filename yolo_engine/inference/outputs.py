"""Detections as files for other programs: Darknet's result.json, YOLO labels and crops."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, escape_name
from yolo_engine.inference.detections import Detections
from yolo_engine.media.feeds import Feed
from yolo_engine.media.gallery import Gallery
from yolo_engine.writing import create_text, json_kind, text_output

_RESULT_CONF = 0.005  # Darknet's `detection_to_json` applies this on top of -thresh


@contextmanager
def result_json(
    path: PathLike, inputs: Iterable[PathLike] = (), *, live: bool = False
) -> Iterator[Callable[[Detections], None]]:
    """Yield a function that adds an image to Darknet's `result.json`. The file appears once the block has ended.

    Darknet does not clip these boxes, so detect with `clip=False` for its numbers. `path` may not be one of `inputs`.
    With `live`, the file is in place and valid after each image.
    """
    kind, numbers = json_kind("frame_id", "objects", array=True), count(1)
    with text_output(path, kind, inputs, live=live, opening="[", ending="\n]\n") as write:

        def add(found: Detections) -> None:
            entry = {"frame_id": (number := next(numbers)), "filename": found.source, "objects": _objects(found)}
            write(("\n" if number == 1 else ",\n") + json.dumps(entry, allow_nan=False))

        yield add


def _objects(found: Detections) -> list[dict[str, Any]]:
    found = found[found.scores > _RESULT_CONF]
    rows = zip(found.class_ids.tolist(), found.labels, _relative(found).tolist(), found.scores.tolist(), strict=True)
    return [
        {
            "class_id": class_id,
            "name": name,
            "relative_coordinates": dict(zip(("center_x", "center_y", "width", "height"), box, strict=True)),
            "confidence": round(score, 6),
        }
        for class_id, name, box, score in rows
    ]


def _relative(found: Detections) -> np.ndarray:
    """[N, 4]: centre and size as fractions of the image, to Darknet's six decimals."""
    low, high = np.split(found.boxes / np.array([found.width, found.height] * 2), 2, axis=1)
    return np.hstack([(low + high) / 2, high - low]).round(6)


def write_labels(found: Detections, path: PathLike | None = None, classes: Sequence[str] | None = None) -> bool:
    """Write a YOLO label file, by default at `label_path(found.source)`. False, and nothing done, if it exists.

    Each box is clipped and has one row, with its best class. An image with nothing in it gets an empty file.
    Classes are numbered by their place in `classes`, which is by default the list of the dataset that the file joins.
    """
    from yolo_engine.data.classes import map_classes

    target = label_path(str(found.source)) if path is None else Path(path)
    if os.path.lexists(target):
        return False
    found = found[np.sort(np.unique(found.boxes, axis=0, return_index=True)[1])].clipped()
    image, needed = None if path else Path(str(found.source)), found.class_ids.tolist()
    classes = classes or label_classes(found.names, target, image, None, needed) or found.names
    numbers = map_classes(found.names, classes, needed=needed)
    rows = zip(numbers[found.class_ids].tolist(), _relative(found).tolist(), strict=True)
    lines = (f"{class_id} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for class_id, (x, y, w, h) in rows if w > 0 and h > 0)
    return create_text(target, "".join(lines))


def label_classes(
    names: Sequence[str], label: Path, image: Path | None, top: Path | None, needed: Iterable[int] | None
) -> Sequence[str] | None:
    """The list by which a new `label` will be read: that of its dataset, which reaches up to `top`, if any.

    `image` is given if the label lies where its image's labels belong. Raises if the list lacks a `needed` one of the
    model's `names`, or if the folder has labels and no list.
    """
    from yolo_engine.data.class_lists import class_list_near
    from yolo_engine.data.classes import are_numbers, map_classes
    from yolo_engine.data.label_files import holds_labels

    folder = Path(os.path.abspath(image or label)).parent  # noqa: PTH100
    beside_images = (place.parent for place in (folder, *folder.parents) if place.name == "labels")
    listed = class_list_near(folder, next((place for place in beside_images if (place / "images").is_dir()), top))
    if not (listed or are_numbers(names)) and any(holds_labels(str(file)) for file in label.parent.glob("*.txt")):
        listed = class_list_near(folder, folder.anchor)  # such as Darknet's data/obj.names for data/obj/
        if not listed:
            raise InputError(f"{label.parent} has labels, but no list of their classes; name them there in classes.txt")
    if listed:
        map_classes(names, listed.names, "the model", listed.file, needed=needed)
    return listed.names if listed else None


def label_path(image: PathLike) -> Path:
    """Where `train` and `eval` read an image's labels, or would: in the dataset's `labels` folder, or beside it."""
    from yolo_engine.data.label_files import label_paths

    places = [Path(place) for place in label_paths(os.path.abspath(image))]  # noqa: PTH100
    existing = [place for place in places if os.path.lexists(place)]
    return next(iter(existing or [place for place in places if place.parent.is_dir()]), places[-1])


def write_crops(found: Detections, gallery: Gallery, source: Path | Feed, run: str = "") -> int:
    """Save each object as CLASS/SOURCE_N.jpg, or CLASS/SOURCE_FRAME_N.jpg from a video, and count them.

    N is the object's row, from 1, and `run` follows SOURCE. Boxes are rounded outwards to whole pixels.
    """
    pixels, boxes = found.pixels() if len(found) else np.empty(0), found.clipped().boxes
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int).tolist()
    frame, saved = "" if found.time is None else f"_{found.frame:06d}", []
    for row, (label, (left, top, right, bottom)) in enumerate(zip(found.labels, corners, strict=True), 1):
        if right > left and bottom > top:
            crop = Image.fromarray(pixels[top:bottom, left:right])
            saved.append(gallery.save_crop(crop, source, _folder_name(label), f"{run}{frame}_{row}"))
    gallery.remove_earlier_crops(source, but=saved)
    return len(saved)


def _folder_name(label: str) -> str:
    """A class name as one visible folder, with whatever a file name cannot hold percent-encoded."""
    return re.sub(r"^\.|\.$", "%2E", escape_name(label)) or "%"
