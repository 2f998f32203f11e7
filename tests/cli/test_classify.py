import io
import json
import subprocess
import sys

import pytest
from PIL import Image

from tests.inference import toy


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_classifier(tmp_path)
    for name in ("red", "blue"):
        Image.new("RGB", (20, 10), name).save(f"{name}.png")


def test_it_lists_the_best_classes(cli):
    assert cli("classify", "colours.cfg", "blue.png", "--top", 2)[:2] == (
        0,
        "blue.png\n   57.6%  blue\n   21.2%  red\n",
    )


def test_an_unreadable_image_is_skipped(cli, tmp_path):
    (tmp_path / "bad.png").write_text("no")
    status, out, err = cli(
        "classify", "colours.cfg", "colours.weights", "bad.png", "red.png", "--top", 1, "--json", "-"
    )
    best = {"class_id": 0, "name": "red", "score": pytest.approx(0.576117, abs=1e-6)}
    assert (status, json.loads(out), "bad.png" in err) == (1, {"source": "red.png", "classes": [best]}, True)


def test_its_json_and_that_of_detect_replace_only_themselves(cli, tmp_path):
    classify, detect = ("classify", "colours.cfg"), ("detect", toy.write_model(tmp_path))
    for own, other in ((classify, detect), (detect, classify)):
        statuses = [cli(*words, "red.png", "--json", f"{own[0]}.jsonl").status for words in (own, own, other)]
        assert statuses == [0, 0, 2]


def test_darknets_command_line(cli, tmp_path, monkeypatch):
    (tmp_path / "c.data").write_text("classes=3\ntrain=/gone/train.list\nlabels=c.list\ntop=2\n")
    (tmp_path / "c.list").write_text("r\ng\nb\n")
    words = "classifier", "predict", "c.data", "colours.cfg", "colours.weights"
    status, out, _ = cli(*words, "blue.png")
    assert status == 0 and out.startswith("blue.png: Predicted in ") and out.endswith("\nb: 0.576117\nr: 0.211942\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"red.png\nblue.png\n")))
    assert cli(*words, "-t", 1).out.splitlines()[1::2] == ["r: 0.576117", "b: 0.576117"]
    assert "classifier predict" in cli("detector", "test", *words[2:], "red.png").err


def test_it_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from yolo_engine.cli import main; main()"
    command = [sys.executable, "-c", code, "classify", "colours.cfg", "red.png", "--device", "cpu"]
    assert "57.6%  red" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
