"""From uint8 images to a network's input."""

from collections.abc import Sequence

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.ops import backend, checks, reference
from yolo_engine.ops.dispatch import route
from yolo_engine.ops.types import Array, Size


def preprocess(images: Sequence[Array], size: Size, *, letterbox: bool = False, channels_last: bool = False) -> Array:
    """Resize uint8 [height, width, C] images of any sizes to one float32 [B, C, H, W] batch with values from 0 to 1.

    The resize is Darknet's: bilinear, corner to corner, with no antialiasing. `letterbox` keeps the aspect ratio and
    centres the image on a grey of 0.5. `channels_last` changes the layout in memory, not the shape.
    """
    checks.size(size)
    return route(images[0] if len(images) else None).preprocess(images, size, letterbox, channels_last)


def augment(
    image: np.ndarray,
    window: Sequence[float],
    out: np.ndarray,
    *,
    flip: bool = False,
    hue: float = 0.0,
    saturation: float = 1.0,
    exposure: float = 1.0,
    fill: Sequence[float] | None = None,
) -> None:
    """Stretch part of a uint8 [height, width, C] image into `out`, a float32 [C, H, W] array of any strides.

    `window` is left, top, right and bottom, in pixels, and may reach outside the image. There the picture takes
    `fill`, C values from 0 to 1, or else repeats its edge. The resize is bilinear between pixel centres, so a box
    moves exactly as the window does. Then `hue` is added, in turns, `saturation` and `exposure` multiply, and values
    are clipped to 0..1. Images that are not RGB change only in exposure. This runs on the CPU alone.
    """
    if not (isinstance(image, np.ndarray) and isinstance(out, np.ndarray)):
        raise InputError(f"augment takes NumPy arrays, got {type(image).__name__} and {type(out).__name__}")
    checks.images([image])
    if out.dtype != np.float32 or out.ndim != 3 or len(out) != image.shape[2]:
        raise InputError(f"out must be float32 [{image.shape[2]}, H, W], got {out.dtype} {list(out.shape)}")
    if out.size == 0:
        return
    if backend.native():
        backend.cpu.augment(np.ascontiguousarray(image), window, out, flip, hue, saturation, exposure, fill)
    else:
        reference.augment(image, window, out, flip=flip, hue=hue, saturation=saturation, exposure=exposure, fill=fill)
