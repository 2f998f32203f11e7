"""Reading YOLO label files against a loop that only splits them into numbers, and finding near-duplicates."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yolo_engine.data import load_dataset
from yolo_engine.data.duplicates import duplicate_groups

BOXES = 7  # in each file, as in COCO


@pytest.fixture(scope="module", params=[10_000, 100_000])
def folder(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("dataset")
    (root / "images").mkdir()
    (root / "labels").mkdir()
    rng = np.random.default_rng(0)
    for number in range(request.param):
        rows = rng.uniform(0.05, 0.9, (BOXES, 4)).round(6).tolist()
        (root / "images" / f"{number}.jpg").touch()
        text = "".join(f"{number % 80} {x} {y} {width} {height}\n" for x, y, width, height in rows)
        (root / "labels" / f"{number}.txt").write_text(text)
    return root, request.param


def ours(root):
    return len(load_dataset(root).labels.boxes)


def unchecked_loop(root):
    files = sorted(map(str, (root / "labels").iterdir()))
    return sum(len(np.array(Path(file).read_text().split(), float)) for file in files) // 5


@pytest.mark.parametrize("read", [ours, unchecked_loop])
def test_read(benchmark, folder, read):
    root, files = folder
    benchmark.group = f"read {files:,} label files"
    assert benchmark.pedantic(read, (root,), rounds=1) == files * BOXES


def test_anchors_command(benchmark, folder):
    root, files = folder
    benchmark.group = f"read {files:,} label files"
    command = [sys.executable, "-m", "yolo_engine", "anchors", root, "-k", "9"]
    assert benchmark.pedantic(subprocess.run, (command,), {"capture_output": True}, rounds=1).returncode == 0


@pytest.mark.parametrize("images", [5_000, 50_000])
def test_duplicates(benchmark, images, tmp_path):
    """JPEGs of 160 x 120. Every tenth is a smaller copy of the one before it."""
    rng, paths = np.random.default_rng(0), [str(tmp_path / f"{number}.jpg") for number in range(images)]
    originals = [number - (number % 10 == 9) for number in range(images)]
    for number, path in enumerate(paths):
        if originals[number] == number:
            picture = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((160, 120))
        picture.resize((160, 120) if originals[number] == number else (100, 75)).save(path)
    benchmark.group = "find near-duplicates"
    assert benchmark.pedantic(duplicate_groups, (paths,), rounds=1).tolist() == originals
