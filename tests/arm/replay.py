"""Holds the native runtime to what record.py saved in $YOLO_ENGINE_RECORDED. .ci/arm runs this under QEMU."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.runtimes.native.cases import KINDS, any_plan, assert_close, native_outputs
from yolo_engine import Detector, ops
from yolo_engine.darknet import Architecture

RECORDED = Path(os.environ["YOLO_ENGINE_RECORDED"])


def test_the_kernels_are_those_for_arm():
    assert ops.cpu_kernels() == "neon"


@pytest.mark.parametrize("kind", [*KINDS, "every layer"])
def test_networks_give_what_torch_gave(kind):
    folders = sorted((RECORDED / kind).iterdir())
    assert folders
    for seed, folder in enumerate(folders):
        architecture = Architecture.from_cfg(folder / "t.cfg")
        image, *expected = np.load(folder / "torch.npz").values()
        with any_plan(seed):
            ours = native_outputs(architecture, folder / "t.weights", image, 1 + seed % 3)
        assert_close(ours, expected, (folder / "t.cfg").read_text().split())


@pytest.mark.parametrize("name", ["yolov1-nano", "yolov2-nano"])
def test_the_included_models_find_what_torch_found(name):
    expected = np.load(RECORDED / f"{name}.npz")
    found = Detector(name, runtime="native")(expected["image"])
    assert len(found) and list(found.labels) == list(expected["labels"])
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-4)
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05)
