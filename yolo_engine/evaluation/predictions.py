"""A model's detections on a whole dataset: making them and scoring them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.data.classes import are_numbers
from yolo_engine.data.orientation import same_shape, turn_boxes
from yolo_engine.distributed import Team
from yolo_engine.errors import InputError
from yolo_engine.evaluation.class_matching import match_classes
from yolo_engine.evaluation.evaluator import Evaluator, checked_thresholds
from yolo_engine.evaluation.matching import Found
from yolo_engine.evaluation.results import Evaluation
from yolo_engine.media.images import image_size
from yolo_engine.pipeline import Failure, gather, image_results
from yolo_engine.progress import track

if TYPE_CHECKING:
    from yolo_engine.inference import Detector

CONF, NMS_IOU = 0.005, 0.45  # as in Darknet's `detector map`
_TELLING, _HIGH_CUT = 10, 0.1  # so many different scores, with none this low, were cut by a threshold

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

    @property
    def cut(self) -> float | None:
        """The lowest score, if a threshold seems to have taken the lower ones that AP needs."""
        lowest = float(self.scores.min(initial=1))
        return lowest if lowest > _HIGH_CUT and len(np.unique(self.scores)) >= _TELLING else None

    def where(self, keep: np.ndarray) -> Predictions:
        columns = (self.image_ids, self.boxes, self.scores, self.class_ids)
        return Predictions(self.names, self.image_sizes, *(column[keep] for column in columns))

    def turned(self, dataset: Dataset, *, back: bool = False) -> Predictions:
        """From the pixels that the labels were made on to the upright images', or `back`."""
        images = self.image_ids
        return replace(
            self, boxes=turn_boxes(self.boxes, dataset.labels.turns[images], self.image_sizes[images], back=back)
        )

    def by_image(self) -> Iterator[Found]:
        order = np.argsort(self.image_ids, kind="stable")
        for rows in np.split(order, np.bincount(self.image_ids, minlength=len(self.image_sizes)).cumsum()[:-1]):
            yield Found(self.boxes[rows], self.scores[rows], self.class_ids[rows])


def default_protocol(dataset: Dataset) -> str:
    return "coco" if dataset.format == "coco" else "voc"


def evaluate(
    detector: Detector,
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
    detector: Detector,
    dataset: Dataset,
    protocol: str,
    *,
    conf: float = CONF,
    iou: float = NMS_IOU,
    on_error: ErrorHandler | None = None,
    team: Team | None = None,
) -> Predictions:
    """Detect in every image. Boxes are clipped to it, except for the `darknet` protocol.

    With a `team`, the processes share out the images. The leader gets all detections, and the others none.
    """
    if are_numbers(dataset.names):
        dataset.refuse_classes_from(len(detector.names))
    names, class_numbers = match_classes(detector.names, dataset.classes)
    team, paths, seen = team or Team(), dataset.paths, {}
    if team.size > 1:
        team.agree(map(os.path.basename, paths), detector.files)
    stream = partial(detector.stream, conf=conf, iou=iou, clip=protocol != "darknet")
    items = gather(image_results(stream, team.share(paths)), paths, team)
    parts = [(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))]
    for item in track(items, "Detecting", len(dataset)) if team.leads else items:
        if isinstance(item, Failure):
            if on_error is None:
                raise item.error
            on_error(item.source, item.error)
            continue
        index, found = item.position, item.found
        seen[index] = found.width, found.height
        parts.append((np.full(len(found.boxes), index), found.boxes, found.scores, class_numbers[found.class_ids]))
    image_ids, boxes, scores, class_ids = map(np.concatenate, zip(*parts, strict=True))
    sizes, scales = reconcile_sizes(dataset, seen, measure=False)
    return Predictions(names, sizes, image_ids, boxes * scales[image_ids], scores, class_ids).where(class_ids >= 0)


def reconcile_sizes(
    dataset: Dataset, seen: Mapping[int, tuple[float, float]], *, measure: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The [I, 2] sizes to score in, and [I, 4] factors that take corners there from the sizes that a model has `seen`.

    A size is the one that the labels state or, with `measure`, the file's, or else the one seen. An image with none
    of these has no detections. Only COCO's size ranges then use its size, so 1 x 1 will do.
    """
    sizes, scales, reshaped = dataset.labels.image_sizes.copy(), np.ones((len(dataset), 4)), []
    for index in np.flatnonzero(sizes[:, 0] == 0).tolist():
        sizes[index] = seen.get(index, 1)
        if measure:
            with suppress(InputError):
                sizes[index] = image_size(dataset.paths[index])
    for index, size in seen.items():
        scales[index] = np.tile(sizes[index] / size, 2)
        if not same_shape(sizes[index], size):
            reshaped.append(dataset.paths[index])
    if reshaped:
        raise InputError(
            f"{len(reshaped)} images, such as {reshaped[0]}, were detected in another shape than they are labelled in; "
            "detect on the dataset's own images, neither turned nor cropped"
        )
    return sizes, scales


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
