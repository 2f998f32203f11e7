"""Boxes and their labels on a picture."""

import colorsys
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from yolo_engine.media.images import ImageSource, read_image
from yolo_engine.media.lettering import letter, margin

Color = tuple[int, int, int]

_CROWD = 16  # more labels than this share the area that so many would take


@lru_cache(maxsize=1024)
def class_color(class_id: int) -> Color:
    """Light enough for black text. Steps of the golden ratio keep the hues of neighbouring classes apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + class_id * 0.618034) % 1, 0.6, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    image: ImageSource,
    boxes: ArrayLike,
    labels: Sequence[str],
    class_ids: ArrayLike,
    scores: ArrayLike | None = None,
    *,
    hide_labels: bool = False,
    hide_scores: bool = False,
    palette: Callable[[int], Color] = class_color,
) -> Image.Image:
    """An RGB copy of `image` with `boxes` ([N, 4] pixel corners) and their labels, in each class's colour.

    A label is followed by its score in percent, unless `hide_scores` is set. `hide_labels` leaves out all text. Lines
    and text grow with the picture, and shrink again in a crowd. Earlier boxes lie on top of later ones, and every
    label on top of every line.
    """
    picture = Image.fromarray(read_image(image))
    pen = ImageDraw.Draw(picture)
    scale = (picture.width * picture.height / max(1, len(labels) / _CROWD)) ** 0.5
    line, size = max(1, round(scale / 250)), max(11, round(scale / 36))
    corners = np.fmin(np.fmax(np.asarray(boxes, float).reshape(-1, 2, 2), 0), (picture.width - 1, picture.height - 1))
    rectangles = np.sort(corners, axis=1).round().astype(int).reshape(-1, 4).tolist()
    numbers = np.asarray(class_ids).tolist()
    for (left, top, right, bottom), number in zip(rectangles[::-1], numbers[::-1], strict=True):
        width = min(line, max(1, min(right - left, bottom - top) // 8))  # a small object stays in view
        pen.rectangle((left, top, right, bottom), outline=palette(number), width=width)
    if hide_labels:
        return picture

    percents = (
        [""] * len(labels) if scores is None or hide_scores else [f"{s:.0%}" for s in np.asarray(scores).tolist()]
    )
    covered = np.zeros((picture.height, picture.width), bool)
    tags = []
    for (left, top, _, _), label, percent, number in zip(rectangles, labels, percents, numbers, strict=True):
        # Apart, since setting text is slow, and names and scores recur far more often than their pairs do.
        masks = [letter(label, size, f"#{number}")] if label.strip() else []
        masks += [letter(percent, size)] if percent else []
        if masks:
            width = margin(size) + sum(mask.width for mask in masks)
            tags.append((_place_tag(covered, left, top, width, masks[0].height), masks, palette(number)))
    for area, masks, color in reversed(tags):
        picture.paste(color, area)
        left, ink = area[0] + margin(size), "black" if sum(color) > 255 else "white"
        for mask in masks:
            picture.paste(ink, (left, area[1]), mask)
            left += mask.width
    return picture


def draw_line(picture: Image.Image, ends: ArrayLike, caption: str) -> None:
    """Draw the line x1, y1, x2, y2 on `picture` itself, with a caption at its first end."""
    scale, points = (picture.width * picture.height) ** 0.5, np.asarray(ends).clip(-1e6, 1e6).round().astype(int)
    ImageDraw.Draw(picture).line(points.tolist(), "yellow", max(1, round(scale / 250)))
    mask = letter(caption, size := max(11, round(scale / 36)))
    width = mask.width + margin(size)
    room = picture.width - width, picture.height - mask.height
    left, top = np.minimum(points[:2], room).clip(0).tolist()
    picture.paste("yellow", (left, top, left + width, top + mask.height))
    picture.paste("black", (left + margin(size), top), mask)


def _place_tag(covered: np.ndarray, left: int, top: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Choose a label's area and mark it as covered: above its box's corner, or a little lower if that is not free.

    One box often carries several classes, whose labels would otherwise hide each other.
    """
    x = max(0, min(left, covered.shape[1] - width))
    rows = [y for y in range(top - height, top + 3 * height, height) if 0 <= y <= len(covered) - height] or [0]
    y = next((y for y in rows if not covered[y : y + height, x : x + width].any()), rows[0])
    covered[y : y + height, x : x + width] = True
    return x, y, x + width, y + height
