"""Fine-tune yolo-fastest-1.1 on the BCCD blood smears with every default, and score it.

    python -m benchmarks.bccd

It runs `train` and `eval` as a user would, and exits 1 if the mAP or the time misses its target.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MIN_MAP, MAX_MINUTES = 0.90, 3.2


def command(*words):
    """Run a command, and return its JSON result and the seconds that it took."""
    words = [*map(str, words), "--json", "-"]
    print(f"$ yolo-engine {shlex.join(words)}", file=sys.stderr)
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "yolo_engine", *words], stdout=subprocess.PIPE, check=True, cwd=ROOT)
    return json.loads(done.stdout), time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/bccd")
    parser.add_argument(
        "--model", type=Path, default=ROOT.parent / "shared/models/yolo-fastest-1.1/yolo-fastest-1.1.cfg"
    )
    parser.add_argument("--out", type=Path, help="a new folder; by default a temporary one, which is kept")
    parser.add_argument("--split", default="test", help="to score on; tune with val")
    parser.add_argument("--until", type=int, help="stop after this step, to try the script")
    options = parser.parse_args()
    data, model = options.data.resolve(), options.model.resolve()
    out = (options.out or Path(tempfile.mkdtemp(prefix="bccd-"))).resolve()
    pause = ["--until", options.until] if options.until else []

    run, training = command("train", model, data, "--out", out / "run", *pause)
    score, scoring = command("eval", data, "--split", options.split, "--cfg", run["folder"])

    minutes = (training + scoring) / 60
    classes = ", ".join(f"{name} {ap:.4f}" for name, ap in score["per_class"].items())
    print(f"{run['best']}: val mAP {run['best_map']} at step {run['best_step']} of {run['step']}")
    print(f"{options.split} mAP {score['map']:.4f} ({score['protocol']}, IoU 0.5; target {MIN_MAP}): {classes}")
    parts = f"train {training:.0f} s, eval {scoring:.0f} s"
    print(f"{minutes:.1f} minutes (target {MAX_MINUTES}): {parts}")
    return 0 if score["map"] >= MIN_MAP and minutes <= MAX_MINUTES else 1


if __name__ == "__main__":
    sys.exit(main())
