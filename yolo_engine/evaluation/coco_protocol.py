"""The COCO protocol, by way of hotcoco. benchmarks/test_evaluation.py holds it against pycocotools."""

from typing import NamedTuple

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.evaluation.matching import Found, LabelledBoxes, box_areas

IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
_LARGEST_AREA = 1e10  # an object outside 0 to this has no size range, and its class would score -1
MAX_CLASSES = 2_000  # with objects; LVIS has 1,203. hotcoco's tables take some 500 kB for each


class CocoScores(NamedTuple):
    figures: dict[str, float | None]  # the 12
    curves: dict[int, np.ndarray]  # for each class that has objects, the precision at each [IoU threshold, recall step]


def to_bbox(boxes: np.ndarray) -> np.ndarray:
    """Corners as COCO's left, top, width and height.

    Rounding gives back the very numbers that a COCO file held, whose last bit decides an IoU at a threshold.
    """
    return np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).round(9)


def score(
    found: Found, found_images: np.ndarray, truths: LabelledBoxes, truth_images: np.ndarray, images: int
) -> CocoScores:
    """Score all the images' boxes, which are in pixels. Ignored truths are crowds."""
    import hotcoco  # which no other protocol should wait for

    present = np.unique(truths.class_ids[~truths.ignored]).tolist()  # the rest would only take up memory
    if len(present) > MAX_CLASSES:
        raise InputError(f"the coco protocol takes {MAX_CLASSES:,} classes with objects, not {len(present):,}; use voc")
    truth, detected = np.isin(truths.class_ids, present), np.isin(found.class_ids, present)
    ground = hotcoco.COCO.from_arrays(
        [{"id": image} for image in range(images)],
        [{"id": number, "name": str(number)} for number in present],
        truth_images[truth],
        truths.class_ids[truth],
        to_bbox(truths.boxes[truth]),
        area=np.where(truths.areas >= 0, truths.areas, box_areas(truths.boxes)).clip(0, _LARGEST_AREA)[truth],
        iscrowd=truths.ignored[truth],
    )
    rows = np.column_stack([found_images, to_bbox(found.boxes), found.scores, found.class_ids])[detected]
    run = hotcoco.COCOeval(ground, ground.load_res(rows), "bbox")
    run.evaluate()
    run.accumulate()
    run.summary_lines()  # fills `stats` without printing
    tables = run.eval
    assert tables is not None
    figures = {
        key: float(value) if value >= 0 else None for key, value in zip(run.metric_keys(), run.stats, strict=True)
    }
    precision = tables["precision"][..., 0, -1]  # objects of any size, at 100 detections
    return CocoScores(figures, {number: precision[..., index] for index, number in enumerate(present)})
