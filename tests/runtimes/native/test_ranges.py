import numpy as np

from yolo_engine import Detector


def test_the_ranges_that_the_first_release_stored_still_open(shared, caplog):
    stored = shared / "stored/41825c3"
    exact, rough = (
        Detector(stored / "toy.cfg", stored / "run/last.weights", device="cpu", int8=file)(stored / "shapes/0.png")
        for file in (None, stored / "toy.int8.json")
    )
    assert "float32" not in caplog.text and rough.class_ids[0] == exact.class_ids[0]
    assert 0 < abs(rough.scores[0] - exact.scores[0]) < 0.05
    np.testing.assert_allclose(rough.boxes[0], exact.boxes[0], atol=1)
