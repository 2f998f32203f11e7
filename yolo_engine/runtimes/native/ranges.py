"""The file of input ranges that int8 needs."""

import hashlib
import json
import math
from pathlib import Path

from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.files import read_text
from yolo_engine.writing import json_kind, output_path

FORMAT = 1
RANGES_FILE = json_kind("format", "weights")

type Ranges = dict[int, float]
"""For each layer that may run in integers, the input value that becomes the highest level."""


def weights_digest(path: Path) -> str:
    """The SHA-256 of the file, followed by its length in decimal and a full stop."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
        digest.update(b"%d." % file.tell())
    return digest.hexdigest()


def write_ranges(path: Path, ranges: Ranges, digest: str) -> None:
    with output_path(path, RANGES_FILE) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "weights": digest, "ranges": ranges}, indent=1) + "\n")


def read_ranges(path: Path, architecture: Architecture, weights: Path) -> Ranges:
    """Refuses ranges that were measured on other weights."""
    again = f"make it with `yolo-engine calibrate {architecture.path} PICTURES`"
    try:
        stored = json.loads(read_text(path))
        version, digest = stored["format"], stored["weights"]
        ranges = {int(layer): float(bound) for layer, bound in stored["ranges"].items()}
    except InputError:
        raise
    except ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError:
        raise InputError(f"{path}: not a file of int8 ranges; {again}") from None
    if version != FORMAT:
        raise InputError(f"{path}: its format is {version!r}, where this release reads {FORMAT}; upgrade, or {again}")
    if digest != weights_digest(weights):
        raise InputError(f"{path} was measured on other weights; {again}")
    if not all(0 < bound < math.inf for bound in ranges.values()):
        raise InputError(f"{path}: a range is not a number above 0; {again}")
    return ranges
