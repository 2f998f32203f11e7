"""Writing the page of `eval --report`, whose time and size should hardly depend on the number of images."""

from pathlib import Path

import numpy as np
import pytest

from yolo_engine.data import Dataset, load_dataset
from yolo_engine.evaluation import Evaluator
from yolo_engine.evaluation.matching import Found
from yolo_engine.evaluation.report import write_report

OBJECTS, DETECTIONS = 7, 20  # in each image


@pytest.mark.parametrize("images", [5_000, 50_000])
def test_report(benchmark, images, shared, tmp_path):
    photos, rng = load_dataset(shared / "data/coco128"), np.random.default_rng(0)
    evaluator = Evaluator(photos.names)
    for _ in range(images):
        corners = rng.uniform(0, 300, (OBJECTS, 2))
        boxes, class_ids = np.hstack([corners, corners + 100]), rng.integers(0, 80, OBJECTS)
        aims = rng.integers(0, OBJECTS, DETECTIONS)
        said = np.where(rng.random(DETECTIONS) < 0.5, class_ids[aims], rng.integers(0, 80, DETECTIONS))
        evaluator.add(
            Found(boxes[aims] + rng.normal(0, 10, (DETECTIONS, 4)), rng.random(DETECTIONS), said), boxes, class_ids
        )
    dataset = Dataset(Path("photos"), "yolo", [photos.paths[number % 128] for number in range(images)], photos.reader)
    arguments = tmp_path / "report.html", evaluator.summary(), dataset, np.tile([640.0, 480.0], (images, 1)), "model"
    benchmark.group = "write the report"
    benchmark.pedantic(write_report, arguments, rounds=1)
    print(f"{arguments[0].stat().st_size / 1e6:.1f} MB")
    assert arguments[0].read_text(encoding="utf-8").count("<image ") == 100
