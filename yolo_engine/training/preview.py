"""A picture of what the network is shown."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from yolo_engine.data.loader import Batch
from yolo_engine.media.drawing import draw_boxes
from yolo_engine.media.images import save_jpeg

GAP = 4


def save_preview(batch: Batch, names: Sequence[str], path: Path) -> None:
    """Write a grid of the batch's images with their boxes."""
    count, _, height, width = batch.pixels.shape
    columns = math.ceil(math.sqrt(count))
    sheet = Image.new("RGB", (columns * (width + GAP) - GAP, math.ceil(count / columns) * (height + GAP) - GAP))
    for index, planes in enumerate(batch.pixels):
        pixels = (planes.transpose(1, 2, 0) * 255).round().astype(np.uint8)
        boxes, class_ids = batch.boxes[batch.images == index], batch.class_ids[batch.images == index]
        tile = draw_boxes(pixels, boxes * ([width, height] * 2), [names[i] for i in class_ids], class_ids)
        sheet.paste(tile, (index % columns * (width + GAP), index // columns * (height + GAP)))
    save_jpeg(sheet, path)
