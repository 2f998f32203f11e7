"""Scoring, from files to figures, against pycocotools. At full size each contender runs once: the peer takes long."""

import json
import subprocess
import sys

import numpy as np
import pytest

from yolo_engine.data import load_dataset
from yolo_engine.evaluation import score
from yolo_engine.evaluation.result_readers import read_detections

CLASSES, OBJECTS, DETECTIONS = 80, 7, 100  # the last two for each image, as in COCO's val2017
FULL = 5000
PROTOCOLS = {
    "coco": ("coco", None),
    "voc07": ("voc07", None),
    "voc": ("voc", None),
    "darknet": ("darknet", None),
    "voc-10-thresholds": ("voc", np.arange(50, 100, 5) / 100),
}


def write_scene(folder, images):
    """Detections scattered round the objects, half of them with a wrong class. The closer tend to score higher."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, CLASSES + 1)
    objects, count = images * OBJECTS, images * DETECTIONS
    classes = rng.choice(CLASSES, objects, p=odds / odds.sum()) + 1
    boxes = np.hstack([rng.uniform(0, 400, (objects, 2)), np.exp(rng.uniform(2, 5.4, (objects, 2)))]).round(2)
    targets = np.arange(count) // DETECTIONS * OBJECTS + rng.integers(0, OBJECTS, count)
    noise = rng.uniform(0, 0.6, (count, 1))
    corners, sizes = boxes[targets, :2], boxes[targets, 2:]
    shifts, scales = rng.normal(size=(2, count, 2)) * noise
    found = np.hstack([corners + shifts * sizes, sizes * np.exp(scales)]).round(2)
    guesses = np.where(rng.random(count) < 0.5, classes[targets], rng.integers(1, CLASSES + 1, count))
    scores = (rng.random(count) * (1 - noise[:, 0])).round(5)
    truth = {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 640} for i in range(images)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, CLASSES + 1)],
        "annotations": [
            {"id": i + 1, "image_id": i // OBJECTS, "category_id": c, "bbox": b, "area": b[2] * b[3], "iscrowd": 0}
            for i, (c, b) in enumerate(zip(classes.tolist(), boxes.tolist(), strict=True))
        ],
    }
    results = [
        {"image_id": i // DETECTIONS, "category_id": c, "bbox": b, "score": s}
        for i, (c, b, s) in enumerate(zip(guesses.tolist(), found.tolist(), scores.tolist(), strict=True))
    ]
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "truth.json", folder / "results.json"


def ours(truth, results, protocol="coco", thresholds=None):
    dataset = load_dataset(truth)
    return score(read_detections(results, dataset), dataset, protocol, thresholds)


def pycocotools(truth, results):
    ground = pytest.importorskip("pycocotools.coco").COCO(str(truth))
    run = pytest.importorskip("pycocotools.cocoeval").COCOeval(ground, ground.loadRes(str(results)), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run.stats


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene"), FULL)


def test_small(race, tmp_path):
    files = write_scene(tmp_path, 100)
    assert list(ours(*files).coco.values()) == pytest.approx(pycocotools(*files), abs=1e-9)
    race("score 10,000 detections", ours=lambda: ours(*files), pycocotools=lambda: pycocotools(*files))


@pytest.mark.benchmark(group="score 500,000 detections")
class TestFull:
    def test_pycocotools(self, benchmark, full):
        figures = benchmark.pedantic(pycocotools, full, rounds=1)
        assert list(ours(*full).coco.values()) == pytest.approx(figures, abs=1e-9)

    @pytest.mark.parametrize("protocol", PROTOCOLS)
    def test_from_memory(self, benchmark, full, protocol):
        dataset = load_dataset(full[0])
        predictions = read_detections(full[1], dataset)
        assert benchmark.pedantic(score, (predictions, dataset, *PROTOCOLS[protocol]), rounds=1).map > 0

    @pytest.mark.parametrize("protocol", ["coco", "voc07", "voc", "darknet"])
    def test_command(self, benchmark, full, protocol):
        command = [
            sys.executable,
            "-m",
            "yolo_engine",
            "eval",
            full[0],
            "--detections",
            full[1],
            "--protocol",
            protocol,
        ]
        assert benchmark.pedantic(subprocess.run, (command,), {"capture_output": True}, rounds=1).returncode == 0
