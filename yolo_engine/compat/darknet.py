"""The functions of `darknet.py` in AlexeyAB's Darknet, with its names for them and for their arguments."""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_engine import ops
from yolo_engine.compat.data_file import names_file
from yolo_engine.defaults import IOU
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference import Detector
from yolo_engine.media import drawing
from yolo_engine.media.drawing import Color
from yolo_engine.media.images import read_image

type Box = tuple[float, float, float, float]  # centre x, centre y, width, height
type Detection = tuple[str, str, Box]  # label, percent, box


@dataclass
class Network:
    detector: Detector | None

    def loaded(self) -> Detector:
        if self.detector is None:
            raise InputError("this network has been freed; load it again")
        return self.detector


@dataclass(eq=False)
class IMAGE:
    w: int
    h: int
    c: int
    pixels: np.ndarray  # uint8 [height, width, c], at the file's own size if it was loaded


def load_network(
    config_file: PathLike | bytes, data_file: PathLike | bytes, weights: PathLike | bytes, batch_size: int = 1
) -> tuple[Network, list[str], dict[str, Color]]:
    """The network, its class names and their colours. `batch_size` has no effect."""
    names = names_file(Path(os.fsdecode(data_file)), "it comes second, after the cfg")
    detector = Detector(os.fsdecode(config_file), os.fsdecode(weights), names=names, fit="stretch")
    return Network(detector), list(detector.names), class_colors(detector.names)


def network_width(net: Network) -> int:
    return net.loaded().architecture.input.width


def network_height(net: Network) -> int:
    return net.loaded().architecture.input.height


def free_network_ptr(net: Network) -> None:
    net.detector = None


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c, np.zeros((h, w, c), np.uint8))


def copy_image_from_bytes(image: IMAGE, data: bytes | bytearray | memoryview | np.ndarray | ctypes.c_char_p) -> None:
    """Fill `image` from interleaved RGB."""
    size = image.h * image.w * image.c
    copied = ctypes.string_at(data, size) if isinstance(data, ctypes.c_char_p) else bytes(data)
    if len(copied) != size:
        raise InputError(
            f"an image of {image.w} x {image.h} x {image.c} takes {size:,} bytes, not {len(copied):,}; "
            "resize the frame to it, or give make_image the frame's size"
        )
    image.pixels = np.frombuffer(copied, np.uint8).reshape(image.h, image.w, image.c)


def load_image(path: PathLike | bytes, w: int = 0, h: int = 0) -> IMAGE:
    """With `w` and `h`, boxes are in pixels of an image of that size."""
    pixels = read_image(os.fsdecode(path))
    return IMAGE(w, h, 3, pixels) if w and h else IMAGE(pixels.shape[1], pixels.shape[0], 3, pixels)


def free_image(image: IMAGE) -> None:
    """Does nothing, as Python frees it."""


def detect_image(
    network: Network,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = IOU,
) -> list[Detection]:
    """Lowest score first, and not clipped. `nms` is plain IoU whatever the cfg says, and 0 suppresses nothing.

    `hier_thresh` has no effect, as in AlexeyAB's Darknet.
    """
    found = network.loaded()(image.pixels, thresh, 1, clip=False)
    found = found[found.class_ids < len(class_names)]
    found = found[ops.batched_nms(found.boxes, found.scores, found.class_ids, nms or 1)][::-1]
    low, high = np.split(found.boxes * np.tile([image.w / found.width, image.h / found.height], 2), 2, axis=1)
    rows = zip(found.class_ids, found.scores.tolist(), np.hstack([(low + high) / 2, high - low]).tolist(), strict=True)
    return [(class_names[class_id], str(round(score * 100, 2)), tuple(box)) for class_id, score, box in rows]


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def class_colors(names: Iterable[str]) -> dict[str, Color]:
    """The same in every run."""
    return {name: drawing.class_color(class_id) for class_id, name in enumerate(names)}


def draw_boxes(detections: Sequence[Detection], image: np.ndarray, colors: Mapping[str, Color]) -> np.ndarray:
    """Draw on `image` itself, with `colors` in its own order of channels, and return it."""
    best_first = list(detections)[::-1]
    labels, boxes = [label for label, _, _ in best_first], [bbox2points(box) for _, _, box in best_first]
    scores, palette = [float(percent) / 100 for _, percent, _ in best_first], [colors[label] for label in labels]
    picture = drawing.draw_boxes(image, boxes, labels, range(len(labels)), scores, palette=palette.__getitem__)
    if image.ndim == 3 and image.shape[2] >= 3:
        image[..., :3] = read_image(picture)
    else:
        image[:] = read_image(picture, 1).reshape(image.shape)
    return image


def print_detections(detections: Iterable[Detection], coordinates: bool = False) -> None:
    """As in the original, what is printed as `left_x` and `top_y` is the box's centre."""
    print("\nObjects:")
    for label, percent, (x, y, width, height) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {width:.0f}   height:  {height:.0f})"
        print(f"{label}: {percent}%{place if coordinates else ''}")
