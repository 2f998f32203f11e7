"""Trained weights give the same answers in real Darknet and in OpenCV 4."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.training.toy import write_cfg
from yolo_engine import Network, ops
from yolo_engine.media.images import read_image
from yolo_engine.training.history import History

DEBIAN = Path("/usr/lib/darknet/libdarknet.so")


@pytest.fixture
def trained(cli, shapes, tmp_path, monkeypatch):
    """Returns a cfg for single images, its trained weights, an input, and our head's raw input for it."""
    monkeypatch.setattr(History, "draw", lambda *_: None)

    def run(kind):
        net = "optimizer=adamw\nlearning_rate=.01\nema_decay=.9\nmax_batches=40"
        assert cli("train", write_cfg(tmp_path, net=net, kind=kind), shapes, "--out", tmp_path / "run").status == 0
        cfg, weights = write_cfg(tmp_path, net=f"{net}\nbatch=1", kind=kind), tmp_path / "run/best.weights"
        image = ops.preprocess([read_image(shapes.with_name("valid0.png"))], (32, 32))
        with torch.no_grad():
            return cfg, weights, image, Network.from_cfg(cfg, weights).eval()(torch.from_numpy(image))[0][0]

    return run


def activated(raw, kind):
    """[A, 7, H, W]: what Darknet's head makes of its input."""
    slots = raw.unflatten(0, (-1, 7))
    classes = slots[:, 5:].softmax(1) if kind == "region" else slots[:, 5:].sigmoid()
    return torch.cat([slots[:, :2].sigmoid(), slots[:, 2:4], slots[:, 4:5].sigmoid(), classes], 1)


@pytest.mark.skipif(not DEBIAN.exists(), reason="needs Debian's darknet package")
@pytest.mark.parametrize("kind", ["yolo", "region", "detection"])
def test_darknet(trained, kind):
    cfg, weights, image, raw = trained(kind)
    darknet = ctypes.CDLL(str(DEBIAN))
    darknet.load_network.restype, darknet.network_predict.restype = ctypes.c_void_p, ctypes.POINTER(ctypes.c_float)
    network = ctypes.c_void_p(darknet.load_network(bytes(cfg), bytes(weights), 0))
    theirs = np.ctypeslib.as_array(darknet.network_predict(network, image.ctypes), [raw.numel()])
    # Darknet's CPU batch norm puts its epsilon outside the root, which moves channels of little variance.
    np.testing.assert_allclose(theirs, (raw if kind == "detection" else activated(raw, kind)).flatten(), atol=5e-3)


@pytest.mark.parametrize("kind", ["yolo", "region"])
def test_opencv(trained, kind):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("needs OpenCV 4, the last to read Darknet's files")
    cfg, weights, image, raw = trained(kind)
    network = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    network.setInput(image)
    theirs, ours = network.forward().reshape(4, 4, -1, 7), activated(raw, kind).permute(2, 3, 0, 1).numpy()
    anchors = np.array([[10, 10], [16, 16]]) / 32 if kind == "yolo" else 1.6 / 4
    # OpenCV's batch norm has an epsilon of 1e-6, not 1e-5.
    np.testing.assert_allclose(theirs[..., :2] * 4 % 1, ours[..., :2], atol=5e-3)
    np.testing.assert_allclose(np.log(theirs[..., 2:4] / anchors), ours[..., 2:4], atol=5e-3)
    np.testing.assert_allclose(theirs[..., 4], ours[..., 4], atol=5e-3)
