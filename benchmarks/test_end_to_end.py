"""JPEG files to boxes, beside OpenCV 4 and Darknet. Every time is for one picture."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import pipelines
from benchmarks.models import NAMES, find_model, photographs
from benchmarks.turns import calls, streamed, take_turns
from yolo_engine import Detector, ops
from yolo_engine.media.images import read_image
from yolo_engine.runtimes.native.calibration import calibrate

# A child's peak starts from its parent's, so the kernel's own count for the new program is read.
_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
_OURS = "from yolo_engine.cli import main; main()"
_OPENCV = """
import sys, cv2
cfg, weights, path, conf, width, height = sys.argv[1:]
model = cv2.dnn.DetectionModel(weights, cfg)
model.setInputParams(1 / 255, (int(width), int(height)), swapRB=True)
print(model.detect(cv2.imread(path), float(conf), 0.45))
"""


def opened(name, shared, folder):
    model = find_model(name, shared, folder)
    detector = Detector(model.cfg, model.weights, device="cpu")
    files = photographs(shared, detector.architecture)
    return model, detector, files, model.conf(detector, files)


@pytest.mark.parametrize("name", NAMES)
def test_against_opencv(name, shared, folder, report):
    model, detector, files, conf = opened(name, shared, folder)
    # OpenCV zeroes [region] scores under the cfg's training key `thresh`.
    (folder / "opencv.cfg").write_text(model.cfg.read_text().replace("\nthresh", "\n#"))
    rows_of, size = pipelines.opencv(folder / "opencv.cfg", model.weights), detector.architecture.input_size
    for path in files[:4]:  # from the same input, the same best score
        rows = np.concatenate(rows_of(ops.preprocess([read_image(path)], size)))
        best = detector(path, conf, iou=1).scores[:1]
        np.testing.assert_allclose(np.sort(rows[:, 5:], None)[::-1][: len(best)], best, atol=2e-3)
    times = take_turns(
        stream=(streamed(detector, conf), files),
        single=(calls(lambda path: detector(path, conf)), files),
        opencv=(calls(pipelines.pipeline(rows_of, size, conf)), files),
    )
    report(f"{name}, streamed", ours=times["stream"], opencv=times["opencv"])
    report(f"{name}, one at a time", ours=times["single"], opencv=times["opencv"])


@pytest.mark.parametrize("name", NAMES)
def test_int8(name, shared, folder, report, note):
    (model, exact, files, conf), ranges = opened(name, shared, folder), folder / f"{name}.int8.json"
    if model.trained:
        printed = process(_OURS, "calibrate", model.cfg, shared / "data/coco128", "--out", ranges)[2]
        note(f"{name}: {printed.splitlines()[1]}")
    else:
        calibrate(exact.architecture, model.weights, map(read_image, files[:4]), False, ranges)
    rough, images = Detector(model.cfg, model.weights, int8=ranges), [read_image(path) for path in files]
    for title, way in (
        ("one at a time", lambda d: calls(lambda image: d(image, conf))),
        ("streamed", lambda d: streamed(d, conf)),
    ):
        report(f"{name} in int8, {title}", **take_turns(ours=(way(rough), images), float32=(way(exact), images)))


def test_yolov1_against_darknet(shared, folder, report):
    model, detector, files, conf = opened("yolov1", shared, folder)
    (folder / "voc.names").write_text("\n".join(map(str, range(20))) + "\n")
    (folder / "voc.data").write_text(f"classes=20\nnames={folder}/voc.names\n")
    (folder / "data").symlink_to("/usr/share/darknet/data")  # it draws with these glyphs
    words = ["darknet", "detector", "test", "voc.data", model.cfg, model.weights, files[0]]
    log = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300, check=False).stdout
    darknet = float(log.split("Predicted in ")[1].split()[0])  # its own figure, for the network alone
    times = take_turns(single=(calls(lambda path: detector(path, conf)), files))
    report("yolov1, one at a time", ours=times["single"], darknet=darknet)


def process(code, *arguments):
    """A whole process: its seconds, its peak megabytes and its output."""
    command, start = [sys.executable, "-c", f"{_PEAK}\n{code}", *map(str, arguments)], time.perf_counter()
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, int(out.split()[-1]) * 1024 / 1e6, out


@pytest.mark.parametrize("name", [*NAMES, "yolov1"])
def test_whole_process(name, shared, folder, tmp_path, monkeypatch, report, note):
    """One picture to printed boxes. Nothing is kept between runs but bytecode, which pip writes."""
    model, detector, files, conf = opened(name, shared, folder)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    detect = "detect", model.cfg, "--weights", model.weights, "--conf", conf
    runs = {"ours": lambda path: process(_OURS, *detect, path, "--json", "-")}
    if name != "yolov1":  # which OpenCV cannot read
        size = detector.architecture.input_size
        runs["opencv"] = lambda path: process(_OPENCV, model.cfg, model.weights, path, conf, *size)
    rounds = [{key: run(path)[0] for key, run in runs.items()} for path in (files * 2)[:6]][1:]
    report(f"{name}, whole process", **{key: statistics.median(each[key] for each in rounds) for key in runs})
    peak, limit = process(_OURS, *detect, *files, "--out", tmp_path)[1], 2 * model.weights.stat().st_size / 1e6 + 200
    note(f"{name}: drawing {len(files)} pictures peaks at {peak:.0f} MB, of {limit:.0f} allowed")


def test_memory_is_flat_over_10000_frames(shared, folder, note):
    _, detector, files, _ = opened(NAMES[0], shared, folder)
    resident = {}
    for count, _ in enumerate(detector.stream(files[n % len(files)] for n in range(10_000)), 1):
        if count in (1000, 10_000):
            resident[count] = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6
    note(f"from frame 1,000 to 10,000 memory grows by {resident[10_000] - resident[1000]:.1f} MB")
