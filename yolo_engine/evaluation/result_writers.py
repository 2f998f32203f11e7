"""Writing detections for other scorers: COCO results and VOC's comp4 files."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.errors import InputError
from yolo_engine.evaluation.category_ids import Numbering, category_ids
from yolo_engine.evaluation.coco_protocol import to_bbox
from yolo_engine.evaluation.image_ids import image_ids, image_stems
from yolo_engine.evaluation.predictions import Predictions
from yolo_engine.files import PathLike, escape_name
from yolo_engine.writing import Kind, json_kind, output_path

COCO_RESULTS = json_kind("image_id", "score", array=True)
COMP4 = Kind("a list of VOC detections", rb"\A[^\n]+(?: [-+.\de]+){5}\r?\n")
_PIXEL_DECIMALS = 4


def write_coco(path: PathLike, predictions: Predictions, dataset: Dataset, numbering: Numbering | None = None) -> None:
    """Write the results array that pycocotools' `loadRes` takes."""
    predictions = predictions.turned(dataset, back=True)
    images, categories = image_ids(dataset), category_ids(dataset, len(predictions.names), numbering)
    bboxes = to_bbox(predictions.boxes).round(_PIXEL_DECIMALS)
    columns = (predictions.image_ids, predictions.class_ids, bboxes, predictions.scores)
    results = [
        {"image_id": images[image], "category_id": categories[class_id], "bbox": bbox, "score": score}
        for image, class_id, bbox, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    with output_path(path, COCO_RESULTS) as draft:
        draft.write_text(json.dumps(results, allow_nan=False) + "\n", encoding="utf-8")


def comp4_paths(folder: PathLike, names: Sequence[str]) -> list[Path]:
    """Each class's file. Characters that a file name cannot hold are percent-encoded."""
    if len(set(names)) < len(names):
        raise InputError("two classes share a name, so their comp4 files would too; rename one")
    return [Path(folder, f"comp4_det_test_{escape_name(name)}.txt") for name in names]


def write_comp4(folder: PathLike, predictions: Predictions, dataset: Dataset) -> None:
    """Write a file for each class, even an empty one, with the VOC kit's 1-based and inclusive corners."""
    stems, predictions = image_stems(dataset), predictions.turned(dataset, back=True)
    for class_id, path in enumerate(comp4_paths(folder, predictions.names)):
        own = predictions.where(predictions.class_ids == class_id)
        rows = np.column_stack([own.scores, (own.boxes + np.array([1, 1, 0, 0])).round(_PIXEL_DECIMALS)]).tolist()
        lines = (f"{stems[image]} {' '.join(map(str, row))}\n" for image, row in zip(own.image_ids, rows, strict=True))
        with output_path(path, COMP4) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(lines)
