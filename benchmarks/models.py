"""The networks and photographs that the end-to-end benchmarks run."""

import json
import runpy
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_engine.darknet import BUNDLED

NAMES = ("yolo-fastest-1.1", "yolov2-tiny-voc", "yolov3-tiny", "yolov4-tiny", "yolov4")


class Model(NamedTuple):
    cfg: Path
    weights: Path
    trained: bool

    def conf(self, detector, files):
        """For seeded weights, a threshold that leaves about 100 candidates, as trained ones do."""
        if self.trained:
            return 0.25
        return float(np.median([detector(path, 0, 1, max_detections=100).scores[-1] for path in files[:4]]))


def find_model(name, shared, folder):
    """A trained model, or else Darknet's cfg with seeded weights, which take the same time."""
    if (trained := shared / "models" / name).is_dir():
        return Model(trained / f"{name}.cfg", trained / f"{name}.weights", True)
    if name.endswith("-nano"):
        return Model(BUNDLED / "cfg" / f"{name}.cfg", BUNDLED / "weights" / f"{name}.weights", True)
    case, weights = json.loads((shared / f"conformance/expected/{name}.json").read_text()), folder / f"{name}.weights"
    if not weights.exists():
        runpy.run_path(shared / "conformance/seeded.py")["write_weights"](case, weights)
    return Model(shared / f"conformance/cfg/{name}.cfg", weights, False)


def photographs(shared, architecture):
    """JPEG files of about 640 x 480: an even number, and fewer for the large networks."""
    count = 2 * max(2, min(64, 60 * 10**9 // sum(layer.flops for layer in architecture.layers)))
    return list(islice(cycle(sorted((shared / "data/coco128/images").rglob("*.jpg"))), count))
