import json
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.darknet import samples
from tests.inference import toy
from yolo_engine import Classifier, Detector, InputError, ops
from yolo_engine.inference.classifier import centre_crop

sides = st.integers(1, 70)


def colour(*rgb, shape=(8, 8)):
    return np.full((*shape, 3), rgb, np.uint8)


@given(sides, sides, st.integers(2, 24), st.integers(2, 24), st.sampled_from([1, 3]))
def test_the_crop_is_the_centre_of_darknets_resize(w, h, width, height, channels):
    image = np.random.default_rng(w).integers(0, 256, (h, w, channels), np.uint8)
    size = (width, h * width // w) if w < h else (w * width // h, width)
    (whole,) = ops.reference.preprocess([image], size)
    columns = (np.arange(width) + int((size[0] - width) / 2)).clip(0, size[0] - 1)
    rows = (np.arange(height) + int((size[1] - height) / 2)).clip(0, size[1] - 1)
    # The positions are rounded to float32 in another order, which moves them by about 1e-5 of a pixel.
    np.testing.assert_allclose(centre_crop([image], (width, height))[0], whole[:, rows][:, :, columns], atol=5e-5)


@pytest.mark.parametrize("runtime", ["native", "torch"])
def test_scores_come_best_first_and_equal_ones_by_class(tmp_path, runtime):
    best = Classifier(toy.write_classifier(tmp_path), device="cpu", runtime=runtime)(colour(0, 0, 255))
    assert best.labels == ["blue", "red", "green"] and best.class_ids.tolist() == [2, 0, 1]
    np.testing.assert_allclose(best.scores, np.array([np.e, 1, 1]) / (np.e + 2), rtol=1e-5)


def test_only_the_crop_leaves_out_the_sides(tmp_path):
    cfg, image = toy.write_classifier(tmp_path), colour(255, 0, 0, shape=(8, 32))
    image[:, 12:20] = 0, 255, 0
    labels = [Classifier(cfg, fit=fit)(image, top=1).labels for fit in (None, "letterbox", "stretch")]
    assert labels == [["green"], ["red"], ["red"]]


def test_a_stream_gives_what_calls_do(tmp_path):
    classifier = Classifier(toy.write_classifier(tmp_path))
    images = [colour(*rgb) for rgb in np.random.default_rng(0).integers(0, 256, (9, 3))]
    assert [best.to_json() for best in classifier.stream(images, 2)] == [classifier(i, 2).to_json() for i in images]


def test_each_kind_of_network_is_sent_to_what_runs_it(tmp_path):
    (backbone := tmp_path / "backbone.cfg").write_text(samples.text("[maxpool] size=2"))
    for kind, cfg, advice in (
        (Detector, toy.write_classifier(tmp_path), "a classifier, .*`yolo-engine classify`"),
        (Classifier, toy.write_model(tmp_path), "a detector, .*`yolo-engine detect`"),
        (Classifier, backbone, "a backbone, .*Network"),
    ):
        with pytest.raises(InputError, match=advice):
            kind(cfg)


@pytest.mark.parametrize("name", ["darknet19", "resnet18"])
def test_darknets_top_five(shared, tmp_path, name):
    folder = shared / "conformance"
    seeded, case = runpy.run_path(str(folder / "seeded.py")), json.loads((folder / f"expected/{name}.json").read_text())
    seeded["write_weights"](case, tmp_path / "seeded.weights")
    best = Classifier(folder / f"cfg/{name}.cfg", tmp_path / "seeded.weights", device="cpu")(seeded["image"](case))
    class_ids, scores = zip(*case["top5"], strict=True)
    assert tuple(best.class_ids) == class_ids
    np.testing.assert_allclose(best.scores, scores, rtol=2e-3)
