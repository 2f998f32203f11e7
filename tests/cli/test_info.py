import json

import pytest

from tests.darknet.samples import DETECTOR, header, payload
from yolo_engine.darknet import Architecture


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.cfg").write_text(DETECTOR)
    (tmp_path / "t.weights").write_bytes(header(seen=6400) + payload(Architecture.from_text(DETECTOR)))


def test_the_table_and_totals(cli):
    status, out, err = cli("info", "t.cfg", "--weights", "t.weights")
    assert (status, err) == (0, "")
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "layer type from settings output parameters MFLOPs",
        "0 convolutional 3x3/2 bn leaky 16 x 16 x 4 116 0.1",
        "1 maxpool 2x2/2 8 x 8 x 4",
        "2 convolutional 1x1 linear 8 x 8 x 14 70 0.0",
        "3 yolo 2 boxes a cell, 2 classes 8 x 8 x 14",
        "",
        "t.cfg: 32 x 32 x 3 in (width x height x channels), 4 layers",
        "186 parameters, 0.000 GFLOPs an image",
        "2 classes, 128 boxes an image",
        "Its weights take 776 bytes, after a header of 16 or 20",
        "t.weights fits: version 0.2.0, trained on 6,400 images",
    ]


def test_json(cli):
    report = json.loads(cli("info", "t.cfg", "--weights", "t.weights", "--json", "-").out)
    first = {"index": 0, "type": "convolutional", "line": 6, "sources": [-1], "shape": [4, 16, 16]}
    assert report.pop("layers")[0] == first | {"parameters": 116, "flops": 2 * 27 * 4 * 256}
    assert report == {
        "cfg": "t.cfg",
        "input": [3, 32, 32],
        "classes": 2,
        "parameters": 186,
        "flops": 2 * 27 * 4 * 256 + 2 * 4 * 14 * 64,
        "payload_bytes": 776,
        "weights": {"path": "t.weights", "version": "0.2.0", "seen": 6400},
    }


@pytest.mark.parametrize(
    ("name", "text"),  # as the papers and Darknet's site give them
    [("yolov1", "20 classes, 98 boxes"), ("yolov3", "140.69"), ("yolov2-voc", "845 boxes")],
)
def test_published_figures(cli, name, text):
    assert text in cli("info", name).out


def test_a_network_with_no_head_has_no_boxes(cli, tmp_path):
    (tmp_path / "t.cfg").write_text(DETECTOR.partition("[yolo]")[0] + "[route]\nlayers=1,-1\n")
    status, out, _ = cli("info", "t.cfg")
    assert status == 0 and "boxes" not in out
    assert out.splitlines()[4].split()[:3] == ["3", "route", "1,2"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["none.cfg"], "no such file"),
        (["t.weights"], "not a Darknet cfg"),
        (["yolov2", "--weights", "t.weights"], "needs 203,934,264 bytes, found 796"),
        (["t.cfg", "--json", "t.cfg"], "write over"),
        (["t.cfg", "--weights", "t.weights", "--json", "t.weights"], "write over"),
    ],
)
def test_mistakes_get_one_line(cli, args, message):
    status, out, err = cli("info", *args)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
