"""Reading and drawing on photographs."""

import cv2
import numpy as np

from benchmarks.scenes import clustered, rotating
from yolo_engine.media.drawing import draw_boxes
from yolo_engine.media.images import read_image


def photographs(shared):
    return [(path,) for path in sorted((shared / "data/coco128/images").iterdir())[:32]]


def test_reading(race, shared):
    def opencv(path):
        return cv2.imread(path, cv2.IMREAD_COLOR_RGB)

    paths = photographs(shared)
    np.testing.assert_array_equal(read_image(*paths[0]), opencv(*paths[0]))
    race(
        "read 32 JPEGs", lambda: [read_image(*p).shape for p in paths], opencv=lambda: [opencv(*p).shape for p in paths]
    )


def test_drawing(race, shared):
    scenes = [(read_image(*path), *clustered(10, seed)) for seed, path in enumerate(photographs(shared))]

    def ours(pixels, boxes, scores, classes):
        return draw_boxes(pixels, boxes / 3, ["person"] * len(boxes), classes, scores)

    draw = rotating(ours, scenes)
    race("draw 10 boxes on each of 32 pictures", lambda: [draw().size for _ in scenes])
