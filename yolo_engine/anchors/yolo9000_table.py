"""Table 1 of "YOLO9000: Better, Faster, Stronger" (Redmon and Farhadi, 2017), which is on VOC 2007."""

from typing import NamedTuple

import numpy as np

from yolo_engine.anchors.kmeans import average_iou, cluster
from yolo_engine.anchors.units import box_sizes
from yolo_engine.data import Dataset

_SHORT_SIDE = 600
FASTER_RCNN = np.array([(side / ratio**0.5, side * ratio**0.5) for side in (128, 256, 512) for ratio in (0.5, 1, 2)])


class Row(NamedTuple):
    """Average IoUs. The paper does not say what it measured boxes in, so both likely units are given."""

    method: str
    k: int
    paper: float
    fractions: float | None  # of each image's width and height
    pixels: float  # once each image's short side is 600
    with_difficult: float  # pixels again, with the difficult boxes too
    direct: float | None  # fractions again, with our default update in place of the paper's mean


def table_1(dataset: Dataset, seed: int = 0, restarts: int = 10) -> list[Row]:
    fractions, labels = box_sizes(dataset), dataset.labels
    images = dataset.image_sizes[labels.image_ids]
    every = (labels.boxes[:, 2:] - labels.boxes[:, :2]) * images * _SHORT_SIDE / images.min(1, keepdims=True)
    pixels = every[~labels.ignored]

    def clustered(method: str, distance: str, k: int, paper: float) -> Row:
        def fit(sizes: np.ndarray, update: str) -> float:
            return cluster(sizes, k, distance=distance, update=update, seed=seed, restarts=restarts).avg_iou

        direct = fit(fractions, "direct") if distance == "iou" else None
        return Row(method, k, paper, fit(fractions, "mean"), fit(pixels, "mean"), fit(every, "mean"), direct)

    return [
        clustered("Euclidean clusters", "euclidean", 5, 0.587),
        clustered("IoU clusters", "iou", 5, 0.610),
        Row(
            "Faster R-CNN's anchors",
            9,
            0.609,
            None,
            average_iou(pixels, FASTER_RCNN),
            average_iou(every, FASTER_RCNN),
            None,
        ),
        clustered("IoU clusters", "iou", 9, 0.672),
    ]
