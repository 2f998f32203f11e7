import sys

import pytest
import supervision

from tests.inference.toy import picture, write_model
from yolo_engine import Detector, InputError


@pytest.fixture
def found(tmp_path):
    return Detector(write_model(tmp_path))(picture(color=(0, 255, 0)))


def test_the_rows_are_copied_and_its_annotators_draw_them(found):
    converted = found.to_supervision()
    assert (converted.xyxy == found.boxes).all() and converted.confidence == found.scores
    assert (converted.class_id.tolist(), converted["class_name"].tolist()) == ([1], ["green"])
    assert (supervision.BoxAnnotator().annotate(picture(), converted) != picture()).any()
    converted.xyxy += 1
    assert (converted.xyxy != found.boxes).all()


def test_no_rows(found):
    assert supervision.Detections.merge([found[:0].to_supervision(), found.to_supervision()]) == found.to_supervision()


def test_the_extra_is_named(found, monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(InputError, match=r"yolo-engine\[supervision\]"):
        found.to_supervision()
