"""Removes each barrier in turn, and prints as JSON whether that was noticed: `python -m tests.emulation.mutation`."""

import json
import os
import signal

import numpy as np
import torch

from tests import emulation
from tests.ops.devices import OnDevice
from tests.ops.samples import HEADS, raw_input, scene
from yolo_engine.ops import reference

BOXES, SCORES, CLASSES = scene(0, 1500, canvas=250)
RAW = raw_input(np.random.default_rng(0), HEADS["yolo"], 1, 9, 9)
JOBS = [
    lambda ops: [ops.box_iou(BOXES[:70], BOXES[:130])],
    lambda ops: ops.postprocess([RAW], [HEADS["yolo"]], (96, 96), best_class=True).image(0),
    lambda ops: [ops.nms(BOXES, SCORES, 0.3)],
    lambda ops: [ops.batched_nms(BOXES, SCORES, CLASSES, 0.3)],
]


def barriers():
    for path in sorted(emulation.CSRC.glob("cuda/*")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if "__syncthreads()" in line:
                yield path.name, number


def passes(expected, file, line):
    """In a child process, since a kernel that races may also crash or hang."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        signal.alarm(60)
        for multiprocessors in (1, 2, 6):
            with emulation.emulated(multiprocessors) as controls:
                controls.removed_file, controls.removed_line = file.encode(), line
                np.testing.assert_equal([job(OnDevice("cpu")) for job in JOBS], expected)
        status = 0
    finally:
        os._exit(status)


if __name__ == "__main__":
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    emulation.load()
    answers = [job(reference) for job in JOBS]
    verdicts = {f"{file}:{line}": passes(answers, file, line) for file, line in barriers()}
    print(json.dumps({"intact": passes(answers, "", 0), "without": verdicts}))
