import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yolo_engine import Detections
from yolo_engine.data import load_dataset
from yolo_engine.inference.outputs import label_path, result_json, write_crops, write_labels
from yolo_engine.media.gallery import Gallery
from yolo_engine.media.images import image_size

BOXES = np.array([[10, 5, 30.5, 25], [-20, 0, 20, 50], [10, 5, 30.5, 25], [200, 0, 300, 9]], np.float32)
SCORES = np.array([0.75, 0.5, 0.25, 0.004], np.float32)
FOUND = Detections(BOXES, SCORES, np.array([1, 0, 0, 0]), ("../cat", 'a "dog"'), 100, 50, "x.png")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (100, 50)).save("x.png")


def test_result_json_has_darknets_shape_and_threshold():
    with result_json("result.json") as add:
        add(FOUND)
        add(FOUND[:0])
    first, second = json.loads(Path("result.json").read_text())
    assert (first["frame_id"], first["filename"], len(first["objects"])) == (1, "x.png", 3)
    assert first["objects"][0]["name"] == 'a "dog"'
    assert first["objects"][1] == {
        "class_id": 0,
        "name": "../cat",
        "relative_coordinates": {"center_x": 0, "center_y": 0.5, "width": 0.4, "height": 1},
        "confidence": 0.5,
    }
    assert second == {"frame_id": 2, "filename": "x.png", "objects": []}


def test_labels_hold_each_box_once_and_clipped_and_read_back_as_a_dataset():
    assert write_labels(FOUND)
    assert Path("x.txt").read_text() == "1 0.202500 0.300000 0.205000 0.400000\n0 0.100000 0.500000 0.200000 1.000000\n"
    np.testing.assert_allclose(
        load_dataset(".").labels.boxes * (100, 50, 100, 50), FOUND.clipped().boxes[:2], atol=1e-4
    )


@pytest.mark.parametrize("hard_links", [True, False])
def test_labels_never_replace_a_file(monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", lambda *_: os.stat(""))  # noqa: PTH116
    assert (write_labels(FOUND[:0]), write_labels(FOUND)) == (True, False)
    assert {path.name: path.stat().st_size for path in Path().iterdir() if path.name != "x.png"} == {"x.txt": 0}


def test_labels_go_where_training_reads_them_and_hide_none():
    image = Path("set/images/my.jpg.images.png").absolute()
    image.parent.mkdir(parents=True)
    assert label_path(image) == image.with_suffix(".txt")
    Path("set/labels").mkdir()
    assert label_path(image) == Path("set/labels/my.jpg.images.txt").absolute()
    image.with_suffix(".txt").touch()
    assert not write_labels(replace(FOUND, source=str(image)))


def test_crops_are_sorted_by_class_inside_their_folder():
    for _ in range(2):
        assert write_crops(FOUND, Gallery(Path("crops"), [Path("x.png")]), Path("x.png")) == 3
    assert {path.as_posix(): image_size(path) for path in Path().rglob("*.jpg")} == {
        "crops/a %22dog%22/x.png_1.jpg": (21, 20),
        "crops/%2E.%2Fcat/x.png_2.jpg": (20, 50),
        "crops/%2E.%2Fcat/x.png_3.jpg": (21, 20),
    }
