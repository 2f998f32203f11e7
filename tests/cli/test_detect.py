import json
import os
from pathlib import Path

import pytest
from PIL import Image

from tests.inference.toy import picture, write_model
from yolo_engine.media.images import SAMPLE, read_image


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    for name in ("a/x.png", "b/x.png", "b/пляж 1.PNG"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(picture(cell=(40, 16))).save(name)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def sources(json_lines):
    return [json.loads(line)["source"] for line in json_lines.splitlines()]


def test_objects_are_listed_and_drawn(cli):
    status, out, err = cli("detect", "toy.cfg", "a/x.png")
    assert (status, out) == (0, "a/x.png (160 x 64): 1 red\n   98.2%  [  20,   24,  100,   56]  red\n")
    assert "saved detections/x.jpg" in err
    assert read_image("detections/x.jpg")[56, 30:90].mean() > 100  # the box's lower edge, on black


def test_with_no_source_the_sample_is_used(cli):
    assert sources(cli("detect", "toy.cfg", "--json", "-").out) == [str(SAMPLE)]


def test_json_alone_draws_nothing(cli):
    before = files()
    assert json.loads(cli("detect", "toy.cfg", "a", "--json", "-").out) == {
        "source": "a/x.png",
        "frame": 0,
        "width": 160,
        "height": 64,
        "detections": [
            {"box": pytest.approx([20, 24, 100, 56]), "score": pytest.approx(0.982014), "class_id": 0, "name": "red"}
        ],
    }
    assert files() == before


@pytest.mark.parametrize(
    ("flags", "count"),
    [("", 2), ("--agnostic", 1), ("--agnostic --iou 1", 2), ("--best-class", 1), ("--best-in-cell", 2)],
)
def test_flags_choose_the_boxes(cli, flags, count):
    Image.fromarray(picture(color=(255, 255, 0))).save("yellow.png")
    out = cli("detect", "toy.cfg", "yellow.png", "--json", "-", *flags.split()).out
    assert len(json.loads(out)["detections"]) == count


@pytest.mark.parametrize("out", ["detections", ".", "b"])
def test_a_rerun_takes_the_same_inputs_and_loses_nothing(cli, out):
    Image.fromarray(picture()).save("b/x.jpg")
    before = files()
    first = cli("detect", "toy.cfg", ".", "--out", out)
    after = files()
    assert before.items() < after.items()
    assert len(after) == len(before) + 4
    assert cli("detect", "toy.cfg", ".", "--out", out)[:2] == (0, first.out)
    assert files() == after


def test_a_corrupt_image_is_reported_and_the_rest_are_done(cli):
    Path("b/bad.jpg").write_text("<html>")
    status, _, err = cli("detect", "toy.cfg", "a", "b/*", "--json", "found.json", "--out", "out")
    assert (status, "b/bad.jpg: not an image" in err) == (1, True)
    assert sources(Path("found.json").read_text()) == ["a/x.png", "b/x.png", "b/пляж 1.PNG"]
    assert {name for name in files() if name.startswith("out/")} == {"out/a/x.jpg", "out/b/x.jpg", "out/b/пляж 1.jpg"}


def test_a_name_that_is_not_utf8_is_listed(cli):
    try:
        Path("a/x.png").rename(os.fsdecode(b"a/caf\xe9.png"))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    assert cli("detect", "toy.cfg", "a").out.startswith("a/caf\ufffd.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a missing.jpg", "missing.jpg: no such file"),
        ("toy.names --json old.json", "toy.names: not an image"),
        ("--json a/x.png", "would write over a/x.png"),
        ("--json toy.weights", "would write over toy.weights"),
        ("a old.json --json old.json", "also an input"),
        ("a --out old.json", "is a file"),
        ("a --conf 25", "from 0 to 1"),
        ("a --weights old.json", "old.json"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(cli, arguments, message):
    Path("old.json").write_text("{}")
    before = files()
    status, out, err = cli("detect", "toy.cfg", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert files() == before
