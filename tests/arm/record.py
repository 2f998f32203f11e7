"""Saves seeded networks with torch's answers, for a Python that has no torch: `python -m tests.arm.record FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import torch

from tests.darknet import samples
from tests.inference.networks import DETECTORS, LAYERS, write
from tests.runtimes.native.cases import KINDS, random_case
from tests.runtimes.native.test_steps import LACKING, SEEDS
from yolo_engine import Detector, Network
from yolo_engine.media.images import SAMPLE, read_image


def record_network(case, folder):
    folder.mkdir(parents=True)
    architecture, weights = write(case, folder)
    image = 2 * samples.image(architecture) - 0.5
    with torch.inference_mode():
        outputs = Network(architecture, weights).eval()(torch.from_numpy(image))
    np.savez(folder / "torch.npz", image, *(output.numpy() for output in outputs))


def record_detections(name, folder):
    image = read_image(SAMPLE)
    found = Detector(name, device="cpu", runtime="torch")(image)
    np.savez(folder / f"{name}.npz", image=image, boxes=found.boxes, scores=found.scores, labels=found.labels)


if __name__ == "__main__":
    top = Path(sys.argv[1])
    for kind in KINDS:
        for seed in range(SEEDS):
            record_network(random_case(kind, seed), top / kind / str(seed))
    for name, case in (LAYERS | DETECTORS).items():
        if name not in LACKING:
            record_network(case, top / "every layer" / name)
    for name in ("yolov1-nano", "yolov2-nano"):
        record_detections(name, top)
