"""The networks of record.py give the numbers that Debian's Darknet gave."""

import json

import numpy as np
import pytest
import torch

from tests.nn.record import CONF, DETECTORS, IOU, LAYERS, RECORDED, prepare
from yolo_engine import Network, ops

DARKNET = json.loads(RECORDED.read_text())


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize(("stage", "iou"), [("candidates", 1), ("detections", IOU)])
def test_boxes(name, stage, iou, tmp_path):
    cfg, weights, image = prepare(DETECTORS[name], tmp_path)
    network = Network.from_cfg(cfg, weights).fuse()
    outputs, size = network(torch.from_numpy(image)), (image.shape[3], image.shape[2])
    found = ops.postprocess(outputs, network.architecture.heads, size, conf=CONF, iou=iou, clip=False)
    boxes, scores, classes = (column.numpy() for column in found.image(0))
    ours = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], classes, scores])
    theirs = np.array(DARKNET[f"{name} {stage}"])
    # pjreddie's CPU batch norm puts its epsilon outside the root, which moves each layer by a part in 100,000.
    np.testing.assert_allclose(ours, theirs[np.argsort(-theirs[:, 5])], rtol=2e-4, atol=1e-4)


@pytest.mark.parametrize("name", DETECTORS)
def test_suppression_has_work_to_do(name):
    assert 5 < len(DARKNET[f"{name} detections"]) < len(DARKNET[f"{name} candidates"])


@pytest.mark.parametrize("name", LAYERS)
def test_layers_before_and_after_fusing(name, tmp_path):
    cfg, weights, image = prepare(LAYERS[name], tmp_path)
    network = Network.from_cfg(cfg, weights).eval()
    for model in (network, network.fused()):
        (output,) = model(torch.from_numpy(image))
        np.testing.assert_allclose(output.detach().flatten(), DARKNET[name], rtol=2e-5, atol=2e-5)
