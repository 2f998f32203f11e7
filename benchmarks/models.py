"""The networks and photographs that the end-to-end benchmarks run."""

import json
import runpy
from pathlib import Path
from typing import NamedTuple

NAMES = ("yolo-fastest-1.1", "yolov2-tiny-voc", "yolov3-tiny", "yolov4-tiny", "yolov4")


class Model(NamedTuple):
    cfg: Path
    weights: Path
    conf: float  # at which it finds a plausible number of boxes


def find_model(name, shared, folder):
    """A trained model, or else Darknet's cfg with seeded weights, which take the same time."""
    if (trained := shared / "models" / name).is_dir():
        return Model(trained / f"{name}.cfg", trained / f"{name}.weights", 0.25)
    case, weights = json.loads((shared / f"conformance/expected/{name}.json").read_text()), folder / f"{name}.weights"
    if not weights.exists():
        runpy.run_path(shared / "conformance/seeded.py")["write_weights"](case, weights)
    return Model(shared / f"conformance/cfg/{name}.cfg", weights, case["conf"])


def photographs(shared, name):
    """JPEG files of about 640 x 480: fewer for the large networks."""
    return sorted((shared / "data/coco128/images").rglob("*.jpg"))[: 4 if name in ("yolov4", "yolov1") else 32]
