"""The sample video against the loop that people write with OpenCV, and memory on long and large inputs."""

import subprocess
import sys
from collections import deque

import numpy as np
import pytest
from PIL import Image

from tests.inference.toy import picture, write_model
from tests.media.clips import write_clip
from yolo_engine import Detector
from yolo_engine.inference.video import detect_video

PROBE = """import re, sys
from pathlib import Path
from yolo_engine.cli import main
try:
    main(sys.argv[1:])
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.parametrize("model", ["yolo-fastest-1.1", "yolov3-tiny"])
def test_speed(shared, race, model):
    cv2 = pytest.importorskip("cv2")
    cfg, clip = shared / f"models/{model}/{model}.cfg", str(shared / "data/video/car-detection.mp4")
    detector = Detector(cfg, device="cpu")
    peer = cv2.dnn.DetectionModel(str(cfg.with_suffix(".weights")), str(cfg))
    peer.setInputParams(1 / 255, (detector.architecture.input.width, detector.architecture.input.height), swapRB=True)

    def opencv():
        capture = cv2.VideoCapture(clip)
        while (frame := capture.read()[1]) is not None:
            peer.detect(frame, 0.25, 0.45)

    race(f"377 frames, {model}", lambda: deque(detect_video(detector, clip), 0), opencv=opencv)


def test_speed_with_an_annotated_copy(shared, race, tmp_path):
    detector = Detector(shared / "models/yolo-fastest-1.1/yolo-fastest-1.1.cfg", device="cpu")
    clip, out = shared / "data/video/car-detection.mp4", tmp_path / "out.mp4"
    race("377 frames drawn, yolo-fastest-1.1", lambda: deque(detect_video(detector, clip, out=out), 0))


def peak_megabytes(*arguments):
    command = [sys.executable, "-c", PROBE, "detect", *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]) / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat(tmp_path, capsys):
    cfg, peaks = write_model(tmp_path), {}
    for frames in (1, 300, 3000):  # the first run converts the model
        clip = write_clip(tmp_path / "clip.mp4", [picture(cell=(80, 48))] * frames)
        peaks[frames] = peak_megabytes(cfg, clip, "--out", tmp_path / "out", "--json", tmp_path / "out.json")
    with capsys.disabled():
        print(f"\npeak memory: {peaks[300]:.0f} MB for 300 frames, {peaks[3000]:.0f} MB for 3000")
    assert peaks[3000] < peaks[300] + 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_for_100_megapixels(shared, tmp_path, capsys):
    cfg = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1.cfg"
    photo = Image.open(min((shared / "data/coco128/images").iterdir())).resize((1000, 1000))
    Image.fromarray(np.tile(photo, (10, 10, 1))).save(tmp_path / "large.jpg")
    peak_megabytes(cfg, "--json", "-")  # converts the model
    peak = peak_megabytes(cfg, tmp_path / "large.jpg", "--tile", "--out", tmp_path / "out")
    with capsys.disabled():
        print(f"\npeak memory: {peak:.0f} MB for 10,000 x 10,000 pixels in tiles, drawn")
    assert peak < 1200
