"""Figures that others published, and that Darknet printed."""

import json
import re

import pytest

from tests.data.samples import unpack
from yolo_engine import Detector
from yolo_engine.data import load_dataset
from yolo_engine.evaluation import evaluate, score
from yolo_engine.evaluation.result_readers import read_detections


def test_the_coco_apis_demo(shared):
    folder = shared / "data" / "coco-fakebbox100"
    printed = (folder / "val2014_fake_eval_res.txt").read_text().partition("type=bbox")[2]
    dataset = load_dataset(folder / "instances_val2014_100.json")
    result = score(read_detections(folder / "instances_val2014_fakebbox100_results.json", dataset), dataset)
    assert [f"{value:.3f}" for value in result.coco.values()] == re.findall(r"\] = (\S+)", printed)[:12]


def test_a_yolov2_on_voc_2007(shared, tmp_path_factory):
    folder = shared / "data" / "voc"
    published = json.loads((folder / "yolov2_pytorch_author_ap.json").read_text()) | {"person": 0}  # it has no file
    dataset = load_dataset(unpack(folder / "VOC2007_annotations.tar.gz", tmp_path_factory), "test")
    files = unpack(folder / "yolov2_pytorch_comp4.tar.gz", tmp_path_factory) / "yolov2_pytorch"
    assert score(read_detections(files, dataset), dataset, "voc07").per_class == pytest.approx(published, abs=3e-4)


@pytest.mark.parametrize(("model", "darknets"), [("yolov3-tiny", 0.3980), ("yolo-fastest-1.1", 0.3288)])
def test_darknets_detector_map(shared, model, darknets):
    detector = Detector(shared / "models" / model / f"{model}.cfg", device="cpu")
    result = evaluate(detector, load_dataset(shared / "data" / "coco128"), "darknet")
    assert result.map == pytest.approx(darknets, abs=0.003)
