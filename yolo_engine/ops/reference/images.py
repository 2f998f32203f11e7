"""Resizing and augmentation, plainly."""

from collections.abc import Sequence

import numpy as np

from yolo_engine.ops.arrays import like, to_numpy
from yolo_engine.ops.types import Array, Size

f32 = np.float32


def fitted(image: Size, size: Size, letterbox: bool) -> Size:
    """The size that an image takes inside the network's input."""
    if not letterbox:
        return size
    (w, h), (width, height) = image, size
    return (width, max(h * width // w, 1)) if width * h < height * w else (max(w * height // h, 1), height)


def preprocess(images: Sequence[Array], size: Size, *, letterbox: bool = False, channels_last: bool = False) -> Array:
    """The twin of `ops.preprocess`."""
    batch = np.full((len(images), size[1], size[0], np.shape(images[0])[2]), 0.5, f32)
    for canvas, image in zip(batch, map(to_numpy, images), strict=True):
        h, w, _ = image.shape
        width, height = fitted((w, h), size, letterbox)
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        xs = np.arange(width, dtype=f32) * (f32(w - 1) / f32(max(width - 1, 1)))
        ys = np.arange(height, dtype=f32) * (f32(h - 1) / f32(max(height - 1, 1)))
        canvas[top : top + height, left : left + width] = _sample(image, xs, ys)
    batch = batch.transpose(0, 3, 1, 2)
    return like(batch if channels_last else np.ascontiguousarray(batch), images[0])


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
    """The twin of `ops.augment`. Colours agree to within rounding."""
    (h, w, channels), (_, height, width) = image.shape, out.shape
    left, top, right, bottom = np.array(window, f32)
    if flip:
        left, right = right, left
    xs = left + (np.arange(width, dtype=f32) + 0.5) * ((right - left) / f32(width)) - 0.5
    ys = top + (np.arange(height, dtype=f32) + 0.5) * ((bottom - top) / f32(height)) - 0.5
    pixels = _sample(image, xs, ys)
    if fill is not None:
        pixels[:, (xs < -0.5) | (xs > w - 0.5)] = fill
        pixels[(ys < -0.5) | (ys > h - 0.5)] = fill
    pixels = _recolour(pixels, hue, saturation, exposure) if channels == 3 else pixels * exposure
    out[...] = pixels.clip(0, 1).transpose(2, 0, 1)


def _sample(image: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Bilinear samples [len(ys), len(xs), C], scaled to 0..1."""
    return _blend(_blend(image.swapaxes(0, 1), xs).swapaxes(0, 1), ys) / f32(255)


def _blend(lines: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate along the first axis."""
    positions = positions.clip(0, len(lines) - 1)
    before = np.floor(positions)
    first, weight = before.astype(int), (positions - before)[:, None, None]
    return (1 - weight) * lines[first] + weight * lines[np.minimum(first + 1, len(lines) - 1)]


def _recolour(rgb: np.ndarray, hue: float, saturation: float, exposure: float) -> np.ndarray:
    r, g, b = rgb.transpose(2, 0, 1).astype(np.float64)
    v, chroma = rgb.max(-1), np.ptp(rgb, axis=-1) + 1e-30
    h = np.select([v == r, v == g], [(g - b) / chroma, 2 + (b - r) / chroma], 4 + (r - g) / chroma)
    h, s, v = (h + 6 * hue) % 6, chroma / np.maximum(v, 1e-20) * saturation, v * exposure
    p, q, t = v * (1 - s), v * (1 - s * (h % 1)), v * (1 - s * (1 - h % 1))
    sextants = [(v, t, p), (q, v, p), (p, v, t), (p, q, v), (t, p, v), (v, p, q)]
    return np.choose(h.astype(int)[..., None] % 6, [np.stack(colour, -1) for colour in sextants])
