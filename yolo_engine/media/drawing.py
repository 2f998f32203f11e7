"""Boxes and their labels on a picture."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from yolo_engine.media.images import ImageSource, read_image

Color = tuple[int, int, int]


def draw_boxes(image: ImageSource, boxes: ArrayLike, labels: Sequence[str], class_ids: ArrayLike) -> Image.Image:
    """An RGB copy of `image` with `boxes` ([N, 4] pixel corners) and their labels, in one colour for each class.

    Lines and text grow with the picture. Earlier boxes lie on top of later ones, and every label on top of every line.
    """
    picture = Image.fromarray(read_image(image))
    pen = ImageDraw.Draw(picture)
    scale = (picture.width * picture.height) ** 0.5
    line, font = max(1, round(scale / 250)), _font(max(11, round(scale / 36)))
    corners = np.asarray(boxes, float).reshape(-1, 2, 2).clip(0, (picture.width - 1, picture.height - 1))
    rectangles = np.sort(corners, axis=1).round().astype(int).reshape(-1, 4).tolist()
    colors = [_class_color(class_id) for class_id in np.asarray(class_ids).tolist()]
    covered = np.zeros((picture.height, picture.width), bool)
    tags = []
    for rectangle, label, color in zip(rectangles, labels, colors, strict=True):
        if label:
            lettering = _lettering(label, font)
            tags.append((_place_tag(covered, rectangle[0], rectangle[1], *lettering.size), lettering, color))
    for rectangle, color in zip(rectangles[::-1], colors[::-1], strict=True):
        pen.rectangle(rectangle, outline=color, width=line)
    for area, lettering, color in reversed(tags):
        picture.paste(color, area)
        picture.paste("black", area, lettering)
    return picture


def _place_tag(covered: np.ndarray, left: int, top: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Choose a label's area and mark it as covered: above its box's corner, or a little lower if that is not free.

    One box often carries several classes, whose labels would otherwise hide each other.
    """
    x = max(0, min(left, covered.shape[1] - width))
    rows = [y for y in range(top - height, top + 3 * height, height) if 0 <= y <= len(covered) - height] or [0]
    y = next((y for y in rows if not covered[y : y + height, x : x + width].any()), rows[0])
    covered[y : y + height, x : x + width] = True
    return x, y, x + width, y + height


def _lettering(label: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """The text as a mask, with a margin at each side."""
    margin = round(font.size / 4)
    mask = Image.new("L", (round(font.getlength(label)) + 2 * margin, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((margin, 0), label, fill=255, font=font)
    return mask


def _class_color(class_id: int) -> Color:
    """Light enough for black text. Steps of the golden ratio keep the hues of neighbouring classes apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + class_id * 0.618034) % 1, 0.6, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


@lru_cache(maxsize=32)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, which covers far more scripts than Pillow's own font, found without a slow import."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("drawing needs Matplotlib's font: pip install matplotlib")
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
