"""What `--tile` finds in mosaics of coco128: eight of 2560 x 2560 pixels, each with 16 photographs at their own size.

pytest benchmarks/test_tiling.py -k recall    the table in docs/tiling.md
"""

from typing import NamedTuple

import numpy as np
import pytest

from yolo_engine import Detector
from yolo_engine.data import load_dataset
from yolo_engine.evaluation import Evaluator
from yolo_engine.evaluation.matching import Found
from yolo_engine.inference.tiling import TiledDetector
from yolo_engine.media.images import read_image
from yolo_engine.ops import box_iou

CELL, SIDE = 640, 4
MODELS = ["yolo-fastest-1.1", "yolov3-tiny"]
LOW, CONF = 0.02, 0.25  # AP takes scores above the first; recall and precision those above `detect`'s default


class Scene(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray
    class_ids: np.ndarray


def photographs(shared):
    dataset = load_dataset(shared / "data/coco128")
    for index, path in enumerate(dataset.paths):
        pixels, rows = read_image(path), dataset.labels.rows(index)
        boxes = dataset.labels.boxes[rows] * np.tile(pixels.shape[1::-1], 2)
        yield Scene(pixels, boxes, dataset.labels.class_ids[rows])


def mosaics(photos):
    for start in range(0, len(photos), SIDE**2):
        group, boxes = photos[start : start + SIDE**2], []
        pixels = np.full((SIDE * CELL, SIDE * CELL, 3), 127, np.uint8)
        for index, photo in enumerate(group):
            height, width = photo.pixels.shape[:2]
            left, top = index % SIDE * CELL + (CELL - width) // 2, index // SIDE * CELL + (CELL - height) // 2
            pixels[top : top + height, left : left + width] = photo.pixels
            boxes.append(photo.boxes + np.array([left, top, left, top]))
        yield Scene(pixels, np.concatenate(boxes), np.concatenate([photo.class_ids for photo in group]))


def hits(found, scene):
    """How many objects are found, best score first, by a box of their class with an IoU above one half."""
    overlaps = box_iou(found.boxes.astype(float), scene.boxes) * (found.class_ids[:, None] == scene.class_ids)
    count = 0
    for row in overlaps:
        if row.max(initial=0) > 0.5:
            overlaps[:, row.argmax()] = 0
            count += 1
    return count


def measure(detector, scenes):
    """Recall, precision and AP50."""
    evaluator, right, given = Evaluator(detector.names, "voc"), 0, 0
    for scene in scenes:
        found = detector(scene.pixels, conf=LOW)
        evaluator.add(Found(found.boxes, found.scores, found.class_ids), scene.boxes, scene.class_ids)
        found = detector(scene.pixels, conf=CONF)
        right, given = right + hits(found, scene), given + len(found)
    return right / sum(len(scene.boxes) for scene in scenes), right / max(given, 1), evaluator.summary().map


@pytest.mark.parametrize("model", MODELS)
def test_recall(shared, model, capsys):
    detector = Detector(shared / f"models/{model}/{model}.cfg", device="cpu")
    photos = list(photographs(shared))
    large = list(mosaics(photos))
    figures = {
        "each photograph alone": measure(detector, photos),
        "mosaic": measure(detector, large),
        "mosaic, --tile": measure(TiledDetector(detector), large),
    }
    with capsys.disabled():
        print(f"\n{model}, {sum(len(photo.boxes) for photo in photos)} objects: recall, precision, AP50")
        for name, row in figures.items():
            print(f"  {name:<24}" + "".join(f"{figure:8.1%}" for figure in row))
    assert figures["mosaic, --tile"][0] > figures["each photograph alone"][0] > figures["mosaic"][0]


@pytest.mark.parametrize("model", MODELS)
def test_speed(shared, race, model):
    detector = TiledDetector(Detector(shared / f"models/{model}/{model}.cfg", device="cpu"))
    pixels = next(mosaics(list(photographs(shared)))).pixels
    race(f"--tile, 2560 x 2560, {model}", lambda: detector(pixels))
