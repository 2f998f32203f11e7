from contextlib import chdir

import numpy as np
import pytest

from tests.darknet import samples
from tests.examples import ROOT, blocks, furnish
from tests.inference.networks import DETECTORS, write
from yolo_engine import Detector
from yolo_engine.inference.export import export_onnx

cv2 = pytest.importorskip("cv2")
onnxruntime = pytest.importorskip("onnxruntime", reason="export needs Python 3.14")
OPENCV_4 = cv2.__version__.startswith("4.")


@pytest.mark.skipif(OPENCV_4, reason="needs OpenCV 5")
@pytest.mark.parametrize("name", DETECTORS)
def test_the_decoded_form_gives_onnx_runtimes_rows(name, tmp_path):
    architecture, _ = write(DETECTORS[name], tmp_path)
    export_onnx(architecture.path, path := str(tmp_path / "m.onnx"))
    net = cv2.dnn.readNetFromONNX(path)
    for images in (samples.image(architecture, 1), samples.image(architecture, 3)):
        net.setInput(images)
        expected = onnxruntime.InferenceSession(path).run(None, {"images": images})[0]
        np.testing.assert_allclose(net.forward(), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The names that the manual's DetectionModel example leaves behind, with the photograph as `frame`."""
    furnish(folder := tmp_path_factory.mktemp("example"))
    raw, stand_in = blocks(ROOT / "docs/export.md", "python", marked=True)
    with chdir(folder):
        export_onnx("yolov2-nano", "model.onnx", size=416)
        names = {"frame": cv2.imread("photo.jpg")}
        exec(stand_in + raw, names)
    return names


def test_the_manuals_examples_find_what_we_find(example):
    ours = Detector("yolov2-nano", size=416)(example["frame"][..., ::-1])
    left_top, size = np.split(example["boxes"][0], 2)
    assert example["class_ids"][0] == ours.class_ids[0]
    np.testing.assert_allclose([*left_top, *left_top + size], ours.boxes[0], atol=5)  # OpenCV resizes another way
    assert example["rows"][:, 5:].max() == pytest.approx(example["scores"][0])
    assert [len(part) for part in example["model"].detect(example["frame"], 1, 0.45)] == [0, 0, 0]


@pytest.mark.skipif(not OPENCV_4, reason="needs the Darknet reader of OpenCV 4")
def test_the_manuals_class_gives_what_opencvs_gave_for_the_darknet_files(example, shared, tmp_path):
    cfg = shared / "models/yolov3-tiny/yolov3-tiny.cfg"
    export_onnx(cfg, tmp_path / "m.onnx", size=416)
    old = cv2.dnn.DetectionModel(str(cfg), str(cfg.with_suffix(".weights")))
    new, count = example["DetectionModel"](str(tmp_path / "m.onnx")), 0
    for model in (old, new):
        model.setInputParams(scale=1 / 255, size=(416, 416), swapRB=True)
    for path in sorted(shared.glob("data/coco128/**/*.jpg"))[:8]:
        expected, found = (np.column_stack(model.detect(cv2.imread(path), 0.25, 0.45)) for model in (old, new))
        assert len(found) == len(expected)
        for row in expected:
            assert (np.abs(found - row) <= [0, 0.01, 2, 2, 2, 2]).all(1).any()
        count += len(found)
    assert count > 8
