import numpy as np
import pytest

from tests.darknet import samples
from tests.examples import ROOT, blocks, furnish
from tests.inference.networks import DETECTORS, write
from yolo_engine import Detector
from yolo_engine.inference.export import export_onnx

cv2 = pytest.importorskip("cv2", minversion="5", reason="needs OpenCV 5")
onnxruntime = pytest.importorskip("onnxruntime", reason="export needs Python 3.14")


@pytest.mark.parametrize("name", DETECTORS)
def test_the_decoded_form_gives_onnx_runtimes_rows(name, tmp_path):
    architecture, _ = write(DETECTORS[name], tmp_path)
    export_onnx(architecture.path, path := str(tmp_path / "m.onnx"))
    net = cv2.dnn.readNetFromONNX(path)
    for images in (samples.image(architecture, 1), samples.image(architecture, 3)):
        net.setInput(images)
        expected = onnxruntime.InferenceSession(path).run(None, {"images": images})[0]
        np.testing.assert_allclose(net.forward(), expected, atol=1e-4, rtol=1e-4)


def test_the_manuals_example_finds_what_we_find(tmp_path, monkeypatch):
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    export_onnx("yolov2-nano", "model.onnx")
    exec(blocks(ROOT / "docs/export.md", "python", marked=True)[0], names := {})
    ours, best = Detector("yolov2-nano")("photo.jpg", clip=False), names["kept"][0]
    assert names["class_ids"][best] == ours.class_ids[0]
    np.testing.assert_allclose(names["boxes"][best, :2], ours.boxes[0, :2], atol=5)  # OpenCV resizes another way
