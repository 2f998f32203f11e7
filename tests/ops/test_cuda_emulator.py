"""What only the emulator can see: launches, waits, failed calls, workspace, and its own power to find races."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests import emulation
from tests.ops.devices import OnDevice
from tests.ops.samples import HEADS, raw_input, scene
from tests.ops.test_front_ends import CALLS
from tests.ops.test_postprocess import assert_same
from yolo_engine import ops
from yolo_engine.ops import cuda, reference

YOLO, KERNELS = HEADS["yolo"], OnDevice("cpu")


@pytest.mark.parametrize(("batch", "conf"), [(1, 0.9), (1, 0.0), (3, 0.25), (32, 0.9)])
def test_the_fused_path_is_three_launches_and_no_wait(batch, conf):
    raw = raw_input(np.random.default_rng(0), YOLO, batch, 4, 4)
    with emulation.emulated() as controls:
        KERNELS.postprocess([raw] * 3, [YOLO] * 3, (64, 64), [(9 + i, 9) for i in range(batch)], conf=conf)
    assert (controls.launches, controls.waits) == (3, 0)


@pytest.mark.parametrize("multiprocessors", [1, 2, 5, 20])
def test_the_answer_does_not_depend_on_the_size_of_the_gpu(multiprocessors):
    boxes, scores, classes = scene(0, 2600, canvas=300)
    arguments = [raw_input(np.random.default_rng(0), YOLO, 1, 9, 9)], [YOLO], (144, 144)
    with emulation.emulated(multiprocessors) as controls:
        kept, found = KERNELS.batched_nms(boxes, scores, classes, 0.3), KERNELS.postprocess(*arguments, conf=0.05)
    assert (controls.team_waits > 0) == (multiprocessors > 1)
    np.testing.assert_array_equal(kept, ops.batched_nms(boxes, scores, classes, 0.3))
    assert_same(found, reference.postprocess(*arguments, conf=0.05))


@pytest.mark.parametrize("name", CALLS)
def test_every_cuda_call_is_checked(name):
    with emulation.emulated() as controls:
        CALLS[name](ops, torch.tensor)
        assert controls.calls > 0
        for failing in range(1, controls.calls + 1):
            controls.calls, controls.failing_call = 0, failing
            with pytest.raises(RuntimeError, match=r"CUDA, .*: an injected failure"):
                CALLS[name](ops, torch.tensor)


def test_the_workspace_is_linear(monkeypatch):
    class Measured(Exception):
        pass

    def measure(size):
        raise Measured(size)

    count, raw = 1_000_000, torch.zeros(1).expand(4, YOLO.channels, 100, 100)
    with emulation.emulated(), monkeypatch.context() as patch:
        patch.setattr(cuda, "_workspace", lambda device: measure)
        with pytest.raises(Measured) as boxes:
            ops.nms(torch.zeros(1).expand(count, 4), torch.zeros(1).expand(count), 0.5)
        with pytest.raises(Measured) as heads:
            ops.postprocess([raw], [YOLO], (64, 64), max_detections=1)
    assert boxes.value.args[0] < 50 * count
    assert heads.value.args[0] < 4 * 30_000 * (16 + 18 * YOLO.classes)


@pytest.mark.skipif(emulation.SANITIZE, reason="as slow as the rest together under a sanitizer, and the same")
def test_removing_any_barrier_is_caught():
    emulation.load()
    command = [sys.executable, "-m", "tests.emulation.mutation"]
    passed = json.loads(subprocess.run(command, cwd=emulation.CSRC.parent, capture_output=True, check=True).stdout)
    assert passed["intact"]
    assert len(passed["without"]) > 10
    assert [barrier for barrier, unnoticed in passed["without"].items() if unnoticed] == []
