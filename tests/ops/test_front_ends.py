"""What the ops accept, give back and refuse."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.ops.samples import HEADS, raw_input, scene
from yolo_engine import InputError, ops
from yolo_engine.ops import backend

BOXES, SCORES, CLASSES = scene(0, 60, canvas=60)
RAW, HEAD = raw_input(np.random.default_rng(0), HEADS["yolo"]), HEADS["yolo"]
IMAGE = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
CALLS = {
    "box_iou": lambda ops, to: [ops.box_iou(to(BOXES), to(BOXES))],
    "nms": lambda ops, to: [ops.nms(to(BOXES), to(SCORES), 0.3)],
    "batched_nms": lambda ops, to: [ops.batched_nms(to(BOXES), to(SCORES), to(CLASSES), 0.3)],
    "decode": lambda ops, to: ops.decode([to(RAW)], [HEAD], (64, 64)),
    "postprocess": lambda ops, to: ops.postprocess([to(RAW)], [HEAD], (64, 64)),
    "preprocess": lambda ops, to: [ops.preprocess([to(IMAGE)], (8, 8))],
}


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_kernels_are_built():
    assert backend.why_missing("cpu") is None


@pytest.mark.parametrize("name", ops.reference.__all__)
def test_each_twin_has_the_same_signature(name):
    assert inspect.signature(getattr(ops, name)) == inspect.signature(getattr(ops.reference, name))


@pytest.mark.parametrize("implementation", [ops, ops.reference], ids=["kernel", "reference"])
@pytest.mark.parametrize("name", CALLS)
def test_tensors_in_give_tensors_out(name, implementation):
    for array, tensor in zip(CALLS[name](ops, np.array), CALLS[name](implementation, torch.tensor), strict=True):
        assert isinstance(array, np.ndarray)
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_the_references_can_stand_in_for_the_kernels(name):
    expected, before = CALLS[name](ops, np.array), backend.cpu_kernels()
    backend.select("reference")
    try:
        np.testing.assert_equal(list(CALLS[name](ops, np.array)), list(expected))
    finally:
        backend.select(before)


def test_bfloat16_gradients_lists_and_integers_are_taken():
    boxes = torch.tensor(BOXES).bfloat16()
    expected = ops.nms(boxes.float().numpy(), SCORES, 0.3).tolist()
    assert ops.nms(boxes, torch.tensor(SCORES, requires_grad=True), 0.3).tolist() == expected
    assert ops.nms([[0, 0, 9, 9], [0, 0, 9, 8]], [1, 2], 0.5).tolist() == [1]


def test_class_ids_may_be_floats():
    assert ops.batched_nms(BOXES[[0] * 4], np.ones(4), np.float32([0, 0.5, -0.0, 1]), 0.5).tolist() == [0, 1, 3]


def test_read_only_and_misaligned_arrays_are_taken():
    boxes = np.frombuffer(b"\0" + BOXES.tobytes(), np.float32, offset=1).reshape(-1, 4)
    assert ops.nms(boxes, SCORES, 0.3).tolist() == ops.nms(BOXES, SCORES, 0.3).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.box_iou(BOXES[:, :3], BOXES), r"got \[60, 3\]"),
        (lambda: ops.box_iou(np.zeros((2, 1, 4)), np.zeros((3, 1, 4))), "do not broadcast"),
        (lambda: ops.box_iou(torch.ones(1, 4, requires_grad=True), torch.ones(1, 4)), "no gradient"),
        (lambda: ops.nms(BOXES, SCORES[1:], 0.5), r"got \[60, 4\] and \[59\]"),
        (lambda: ops.nms(BOXES.astype(str), SCORES, 0.5), "real numbers"),
        (lambda: ops.nms(BOXES, SCORES, float("nan")), "NaN"),
        (lambda: ops.nms(BOXES, SCORES, 0.5, diou_beta=0), "diou_beta"),
        (lambda: ops.nms(BOXES, SCORES, 0.5, max_detections=-1), "max_detections"),
        (lambda: ops.batched_nms(BOXES, SCORES, CLASSES[1:], 0.5), "one class id for each"),
        (lambda: ops.postprocess([RAW[:, 1:]], [HEAD], (64, 64)), r"reads \[B, 48, H, W\], got \[2, 47"),
        (lambda: ops.postprocess([RAW], [HEAD, HEAD], (64, 64)), "one output for each head"),
        (lambda: ops.postprocess([RAW], [HEAD], (64, 64), [(9, 9)]), "batch of 2 for 1"),
        (lambda: ops.postprocess([RAW], [HEAD], (64, 64), conf=25), "from 0 to 1"),
        (lambda: ops.postprocess([RAW], [HEAD], (64, 64), [(9.5, 9)] * 2), "whole pixels"),
        (lambda: ops.postprocess([RAW[:, :, :0]], [HEAD], (64, 64)), "cells a side"),
        (lambda: ops.postprocess([RAW], [ops.Head("yolo", 1, ((1, 1),) * 33)], (64, 64)), "1 to 32 boxes"),
        (lambda: ops.postprocess([RAW], [ops.Head("yolo", 0, ((1, 1),))], (64, 64)), "classes"),
        (lambda: ops.preprocess([IMAGE / 255], (8, 8)), "uint8"),
        (lambda: ops.preprocess([IMAGE, IMAGE[..., :1]], (8, 8)), "3 and 1 channels"),
        (lambda: ops.preprocess([IMAGE], (0, 8)), "width and a height"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_with_no_compiled_module_the_references_run_with_one_notice_and_no_torch():
    done = python(
        "import sys; sys.modules['yolo_engine.ops._cpu'] = None\n"
        "from yolo_engine import ops\n"
        "for _ in 'ab': print(ops.cpu_kernels(), ops.nms([[0, 0, 1, 1]] * 2, [1, 2], 0.5), 'torch' in sys.modules)"
    )
    assert done.stdout == "reference [1] False\n" * 2
    assert done.stderr.count("not built") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    done = python(
        "import multiprocessing, numpy\n"
        "from yolo_engine import ops\n"
        "def job(n): return ops.box_iou(numpy.ones((n, 4)), numpy.ones((n, 4))).size\n"
        "job(600)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: print(pool.apply_async(job, [600]).get(60))",
        OMP_NUM_THREADS="2",
    )
    assert done.stdout == "360000\n"
