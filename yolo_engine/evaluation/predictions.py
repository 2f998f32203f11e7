"""A model's detections on a whole dataset: making them and scoring them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.errors import InputError
from yolo_engine.evaluation.classes import are_numbers, match_classes
from yolo_engine.evaluation.evaluator import Evaluator, checked_thresholds
from yolo_engine.evaluation.matching import Found
from yolo_engine.evaluation.results import Evaluation
from yolo_engine.media.images import image_size
from yolo_engine.progress import track

if TYPE_CHECKING:
    from yolo_engine.inference import Detector

CONF, NMS_IOU = 0.005, 0.45  # as in Darknet's `detector map`

ErrorHandler = Callable[[Any, InputError], None]


@dataclass(frozen=True, eq=False)
class Predictions:
    """Detections on a dataset's images, numbered as the dataset numbers its images and classes."""

    names: Sequence[str]
    image_sizes: np.ndarray  # [I, 2] width and height: what the boxes are measured in
    image_ids: np.ndarray  # [N]
    boxes: np.ndarray  # [N, 4] corners in pixels
    scores: np.ndarray  # [N]
    class_ids: np.ndarray  # [N]

    def where(self, keep: np.ndarray) -> "Predictions":
        columns = (self.image_ids, self.boxes, self.scores, self.class_ids)
        return Predictions(self.names, self.image_sizes, *(column[keep] for column in columns))

    def by_image(self) -> Iterator[Found]:
        order = np.argsort(self.image_ids, kind="stable")
        for rows in np.split(order, np.bincount(self.image_ids, minlength=len(self.image_sizes)).cumsum()[:-1]):
            yield Found(self.boxes[rows], self.scores[rows], self.class_ids[rows])


def default_protocol(dataset: Dataset) -> str:
    return "coco" if dataset.format == "coco" else "voc"


def evaluate(
    detector: "Detector",
    dataset: Dataset,
    protocol: str | None = None,
    iou_thresholds: float | Sequence[float] | None = None,
    *,
    conf: float = CONF,
    iou: float = NMS_IOU,
    on_error: ErrorHandler | None = None,
) -> Evaluation:
    """Run a detector over a dataset and score it: by default under `coco` for COCO data, and otherwise `voc`.

    `conf`, `iou` and `on_error` are as in `Detector.stream`. The objects of an image passed to `on_error` are missed.
    """
    protocol = protocol or default_protocol(dataset)
    checked_thresholds(protocol, iou_thresholds)
    predictions = predict(detector, dataset, protocol, conf=conf, iou=iou, on_error=on_error)
    return score(predictions, dataset, protocol, iou_thresholds)


def predict(
    detector: "Detector",
    dataset: Dataset,
    protocol: str,
    *,
    conf: float = CONF,
    iou: float = NMS_IOU,
    on_error: ErrorHandler | None = None,
) -> Predictions:
    """Detect in every image. Boxes are clipped to it, except for the `darknet` protocol."""
    if are_numbers(dataset.names):
        dataset.refuse_classes_from(len(detector.names))
    names, class_numbers = match_classes(detector.names, dataset.names)
    sizes = dataset.labels.image_sizes.copy()
    stream = detector.stream(dataset.paths, conf=conf, iou=iou, clip=protocol != "darknet", on_error=on_error)
    images = iter(enumerate(dataset.paths))
    parts = [(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))]
    for found in track(stream, "Detecting", len(dataset)):
        index = next(index for index, path in images if path == found.source)  # passing any that were unreadable
        boxes = found.boxes * adopt_size(sizes, index, found.width, found.height)
        parts.append((np.full(len(boxes), index), boxes, found.scores, class_numbers[found.class_ids]))
    measure_the_rest(sizes, dataset)
    predictions = Predictions(names, sizes, *map(np.concatenate, zip(*parts, strict=True)))
    return predictions.where(predictions.class_ids >= 0)


def adopt_size(sizes: np.ndarray, index: int, width: float, height: float) -> np.ndarray:
    """Fill in an image's size if the labels state none. Returns the factors that take corners to the labels' scale."""
    if not sizes[index, 0]:
        sizes[index] = width, height
    return np.tile(sizes[index] / (width, height), 2)


def measure_the_rest(sizes: np.ndarray, dataset: Dataset) -> None:
    """Fill in the sizes of images that gave no detections. Only COCO's size ranges use them, so 1 x 1 will do."""
    for index in np.flatnonzero(sizes[:, 0] == 0):
        sizes[index] = 1
        with suppress(InputError):
            sizes[index] = image_size(dataset.paths[index])


def score(
    predictions: Predictions,
    dataset: Dataset,
    protocol: str | None = None,
    iou_thresholds: float | Sequence[float] | None = None,
) -> Evaluation:
    """Score detections against the dataset that they were made on."""
    protocol = protocol or default_protocol(dataset)
    evaluator = Evaluator(predictions.names, protocol, iou_thresholds, crowds=dataset.format == "coco")
    labels = dataset.labels
    # Rounding undoes the trip through fractions, which would otherwise decide an IoU of exactly one half.
    boxes = (labels.boxes * np.tile(predictions.image_sizes[labels.image_ids], 2)).round(9)
    for index, found in enumerate(predictions.by_image()):
        rows = labels.rows(index)
        evaluator.add(found, boxes[rows], labels.class_ids[rows], labels.ignored[rows], labels.areas[rows])
    return evaluator.summary()
