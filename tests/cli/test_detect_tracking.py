import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.inference.toy import picture, write_model
from tests.media.clips import jpeg_part, read_clip, serve, write_clip
from yolo_engine import Detector
from yolo_engine.inference.video import detect_video


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """In the clip a red cell goes down and a green one up."""
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    Image.fromarray(picture()).save("a.png")
    rows = np.repeat(range(4), 3)
    frames = [picture(0, row, cell=(32, 32)) + picture(3, 3 - row, (0, 255, 0), (32, 32)) for row in rows]
    write_clip("clip.mp4", frames)


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_ids_and_counts_reach_every_output(cli):
    outputs = "--json", "a.jsonl", "--csv", "a.csv", "--out", "a.mp4"
    status, out, _ = cli("detect", "toy.cfg", "clip.mp4", "--count-line", "0,64,128,64", *outputs)
    lines = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    assert status == 0 and "#2 green" in out
    assert out.endswith("clip.mp4: across 0,64,128,64: 1 up (1 green), 1 down (1 red)\n")
    assert [(row["name"], row["track_id"]) for row in table("a.csv")] == [("red", "1"), ("green", "2")] * 12
    assert lines[-1]["counts"] == [{"line": [0, 64, 128, 64], "up": {"green": 1}, "down": {"red": 1}}]
    assert read_clip("a.mp4")[1][0][64, 110, :2].min() > 100  # the line
    from_python = detect_video(Detector("toy.cfg"), "clip.mp4", count_lines=[(0, 0.5, 1, 0.5)])
    assert [found.to_json() for found in from_python] == lines


def test_a_track_outlives_a_dropped_stream_and_live_rows_are_appended(cli):
    def chunks():
        if (row := next(rows, None)) is None:
            return []
        return (jpeg_part(picture(0, row, cell=(32, 32))) for _ in range(4))

    for _ in range(2):
        rows = iter((1, 2))
        with serve(chunks) as url:
            options = "--count-line", "0,.5,1,.5", "--csv", "a.csv", "--every-frame", "--reconnect", 1
            assert "0 up, 1 down (1 red)" in cli("detect", "toy.cfg", url, *options).out
    assert {row["track_id"] for row in table("a.csv")} == {"1"} and len(table("a.csv")) > 8


def test_each_video_starts_afresh_and_pictures_are_as_ever(cli):
    write_clip("more.mp4", [picture(3, 0, cell=(32, 32))] * 2)
    _, out, _ = cli("detect", "toy.cfg", "clip.mp4", "a.png", "more.mp4", "--track", "--conf", 0.03, "--json", "-")
    *_, still, _, last = map(json.loads, out.splitlines())
    assert still == Detector("toy.cfg")("a.png", 0.03).to_json()
    assert last["detections"][0]["track_id"] == 1


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), ("@a", "'@a"), ("-a", "'-a"), ("007", "'007"), ("1-2", "'1-2"), ("1e5", "'1e5"),
     ("True", "'True"), ("7", "7"), ("7up", "7up"), ('猫, "a";b', '猫, "a";b')],
)  # fmt: skip
def test_csv_keeps_names_as_text(cli, name, cell):
    Path("toy.names").write_text(f"{name}\ngreen\n", encoding="utf-8")
    for _ in range(2):  # it replaces its own kind
        assert cli("detect", "toy.cfg", "a.png", "--csv", "a.csv").status == 0
    (row,) = table("a.csv")
    assert [row[key] for key in ("source", "time", "track_id", "name", "x2")] == ["a.png", "", "", cell, "20.0"]
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbf") != name.isascii()
    assert not Path("detections").exists()


def test_csv_on_standard_output(cli):
    assert len(cli("detect", "toy.cfg", "a.png", "--csv", "-").out.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("a.png --json new.csv", "--csv new.csv"),
        ("a.png --json mine.csv", "--csv mine.csv"),
        ("a.png --csv mine.csv", "would write over"),
        ("a.png --csv - --json -", "one file"),
        ("a.png --track", "no source is one"),
        ("clip.mp4 --track --conf 25", "from 0 to 1"),
        ("clip.mp4 --count-line 0,500,900,500", "128 x 128"),
    ],
)
def test_mistakes(cli, arguments, told):
    Path("mine.csv").write_text("source,owner\n")
    status, _, err = cli("detect", "toy.cfg", *arguments.split())
    assert status == 2 and told in err and Path("mine.csv").read_text() == "source,owner\n"


def test_four_cars_whose_class_flickers(shared):
    detector = Detector(shared / "models/yolov3-tiny/yolov3-tiny.cfg")
    clip, seen = shared / "data/video/car-detection.mp4", set()
    for found in detect_video(detector, clip, count_lines=[(0, 0.5, 1, 0.5)]):
        seen |= set(found.track_ids.tolist())
    assert (seen, [sum(found.counts[0][way].values()) for way in ("up", "down")]) == ({1, 2, 3, 4}, [2, 2])
