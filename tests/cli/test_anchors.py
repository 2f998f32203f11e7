import json

import numpy as np
import pytest
from PIL import Image

from tests.data.samples import FORMS, voc_folder, write, yolo_folder
from tests.inference.toy import CFG, write_model


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_anchors(form, cli, tmp_path):
    result = json.loads(cli("anchors", form(tmp_path), "-k", 3, "--json", "-").out)
    np.testing.assert_allclose(result["anchors"], [[0.25, 0.25], [0.4, 0.4], [0.5, 0.5]], atol=1e-6)
    assert result["avg_iou"] == pytest.approx(1)


def test_lines_for_both_kinds_of_head(cli, tmp_path):
    out = cli("anchors", voc_folder(tmp_path), "-k", 3, "--size", "640x320").out
    assert "anchors=5.0000,2.5000, 8.0000,4.0000, 10.0000,5.0000\nnum=3" in out
    assert "mask=0,1,2\nanchors=160,80, 256,128, 320,160\nnum=3" in out


def test_a_cfg_gives_the_fit_the_units_and_a_comparison(cli, tmp_path):
    cfg = write(tmp_path / "boxed.cfg", CFG.replace("channels=3", "channels=3\nletter_box=1"))
    out = cli("anchors", voc_folder(tmp_path / "set"), "--cfg", cfg, "-k", 3).out
    assert "anchors=8,4, 13,6.4, 16,8" in out
    assert "filters=21" in out
    assert "against 31.5%" in out  # areas of 32, 81.92 and 128 inside one of 256


def test_a_sweep_stops_at_the_distinct_sizes_and_is_drawn(cli, tmp_path):
    plot = tmp_path / "sweep.png"
    out = cli(
        "anchors", voc_folder(tmp_path / "set"), "--cfg", write_model(tmp_path), "--plot", plot, "--json", "-"
    ).out
    assert [row["k"] for row in json.loads(out)["sweep"]] == [1, 2, 3]
    with Image.open(plot) as picture:
        assert picture.width > 1000


def test_identical_boxes_at_different_places_are_one_size(cli, tmp_path):
    write(tmp_path / "a.txt", "".join(f"0 {0.2 + n / 170:.6f} {0.8 - n / 190:.6f} 0.1 0.3\n" for n in range(100)))
    write(tmp_path / "a.jpg")
    status, _, err = cli("anchors", tmp_path)
    assert (status, "from 1 distinct box size (100 boxes)" in err) == (2, True), err


def test_a_faulty_label_stops_it(cli, tmp_path):
    write(yolo_folder(tmp_path) / "labels" / "c.txt", "0 20 10 8 4")
    status, _, err = cli("anchors", tmp_path, "-k", 1)
    assert (status, "c.txt:1:" in err) == (2, True), err


def test_the_papers_table(cli, tmp_path):
    write(yolo_folder(tmp_path) / "labels" / "c.txt", "".join(f"0 .5 .5 .{n} .9\n" for n in range(1, 10)))
    out = cli("anchors", tmp_path, "--paper").out
    assert all(figure in out for figure in ("58.7", "61.0", "60.9", "67.2"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "3 distinct"),
        ("-k 0", "k must"),
        ("--size 0", "--size"),
        ("--plot a.doc", ".png"),
        ("--plot a.png --json a.png", "write over"),
        ("--paper -k 3", "only"),
    ],
)
def test_mistakes(options, message, cli, tmp_path):
    status, _, err = cli("anchors", yolo_folder(tmp_path), *options.split())
    assert (status, message in err) == (2, True), err
