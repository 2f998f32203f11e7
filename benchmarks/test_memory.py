"""Peak memory of the kernels on 400,000 candidates, each in a process of its own."""

import subprocess
import sys

import pytest

PROBE = """
import re
from pathlib import Path
import numpy as np
from benchmarks.scenes import thin
from yolo_engine import ops

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1000

boxes, scores, classes = thin(400_000, 0)
head = ops.Head("yolo", 80, ((9.0, 9.0), (12.0, 7.0)))
raw = np.random.default_rng(0).standard_normal((1, head.channels, 50, 50), np.float32)
Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from what is held now
before = megabytes("VmRSS")
{call}
print(megabytes("VmHWM") - before)
"""
CALLS = {
    "nms": "ops.nms(boxes, scores, 0.45)",
    "batched_nms": "ops.batched_nms(boxes, scores, classes, 0.45)",
    "postprocess": "ops.postprocess([raw], [head], (800, 800), conf=0)",
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", CALLS)
def test_memory(name, capsys):
    code = PROBE.format(call=CALLS[name])
    peak = float(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout)
    with capsys.disabled():
        print(f"\n{name}, 400,000 candidates: {peak:.0f} MB beyond the input")
    assert peak < 100
