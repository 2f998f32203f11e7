"""Darknet's command lines."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.training.toy import write_cfg, write_dataset
from yolo_engine import Network
from yolo_engine.cli.darknet.printing import detection_lines
from yolo_engine.errors import InputError
from yolo_engine.inference import Detections
from yolo_engine.training.history import History

MODEL = ("obj.data", "one.cfg", "one.weights")
# One cell whose answer is fixed by its biases: a box of 0.5 x 0.25 in the middle, 90% red and 60% green.
ONE_BOX = (
    "[net]\nwidth=32\nheight=32\nchannels=3\n[maxpool]\nsize=32\nstride=32\n"
    "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n[yolo]\nclasses=2\nnum=1\nanchors=16,8\n"
)
PLACE = "\t(left_x:   50   top_y:   30   width:  100   height:   20)"


@pytest.fixture
def darknet(cli, tmp_path, monkeypatch):
    """Runs `detector` in a folder that holds MODEL and three labelled images of 200 x 80."""
    monkeypatch.chdir(tmp_path)
    Path("one.cfg").write_text(ONE_BOX)
    biases = [0, 0, 0, 0, 20, np.log(9), np.log(1.5)]
    Path("one.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + np.float32(biases + [0] * 21).tobytes())
    for name, label in (("a", "0 .5 .5 .5 .25\n0 .1 .1 .1 .1"), ("b", "0 .5 .5 .4 .25"), ("c", "1 .1 .1 .1 .1")):
        Image.new("RGB", (200, 80)).save(f"{name}.jpg")
        Path(f"{name}.txt").write_text(label)
    Path("list.txt").write_text("a.jpg\nb.jpg\nc.jpg\n")
    Path("obj.names").write_text("red\ngreen\n")
    Path("obj.data").write_text("classes = 2\ntrain = list.txt\nvalid = list.txt\nnames = obj.names\n")

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return cli("detector", *words)

    return run


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def test_test_prints_darknets_lines_and_draws(darknet):
    timing, *lines = darknet("test", *MODEL, "a.jpg", "-ext_output", "-dont_show").out.splitlines()
    assert re.fullmatch(r"a\.jpg: Predicted in \d+\.\d{6} milli-seconds\.", timing)
    assert lines == [f"red: 90%{PLACE}", f"green: 60%{PLACE}"]
    with Image.open("predictions.jpg") as picture:
        assert picture.size == (200, 80) and np.asarray(picture).any()


def test_flags_stand_anywhere(darknet):
    assert darknet("test", "-thresh", ".7", *MODEL, "-nogpu", "a.jpg").out.splitlines()[1:] == ["red: 90%"]
    assert darknet("test", *MODEL, "a.jpg", "-thresh", ".95").out.splitlines()[1:] == []
    assert "height:   5" in darknet("test", *MODEL, "-letter_box", "a.jpg", "-ext_output").out


def test_lines_run_from_left_to_right_unclipped_and_rounded_as_in_c():
    boxes = np.float32([[10.5, 0, 13, 9], [-2.5, 1, 5, 2], [10.5, 0, 13, 9]])
    found = Detections(boxes, np.float32([0.9, 0.8, 0.7]), np.array([1, 0, 0]), ("a", "b"), 12, 12)
    assert [re.findall(r"^\w|-?\d+", line) for line in detection_lines(found, True)] == [
        ["a", "80", "-3", "1", "8", "1"],
        ["b", "90", "11", "0", "3", "9"],
        ["a", "70", "11", "0", "3", "9"],
    ]


def test_dont_show_classes_are_hidden(darknet):
    Path("obj.names").write_text("dont_show red\ngreen\n")
    assert darknet("test", *MODEL, "a.jpg").out.splitlines()[1:] == ["green: 60%"]


def test_paths_on_standard_input_and_result_json(darknet):
    listed = b"\xef\xbb\xbfa.jpg\r\n\r\nmissing.jpg\r\nb.jpg"
    outcome = darknet("test", *MODEL, "-out", "result.json", stdin=listed)
    assert outcome.status == 1 and "missing.jpg" in outcome.err
    assert re.findall(r"Enter Image Path: (\S+): Predicted", outcome.out) == ["a.jpg", "b.jpg"]
    results = json.loads(Path("result.json").read_text())
    assert [(entry["frame_id"], entry["filename"]) for entry in results] == [(1, "a.jpg"), (2, "b.jpg")]
    assert list(results[0]["objects"][0]["relative_coordinates"].values()) == [0.5, 0.5, 0.5, 0.25]


def test_each_path_is_answered_before_the_next_is_sent(darknet):
    command = [sys.executable, "-m", "yolo_engine", "detector", "test", *MODEL, "-ext_output", "-nogpu"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, bufsize=0) as child:

        def until_prompt():
            text = b""
            while not text.endswith(b"Enter Image Path: "):
                text += (more := child.stdout.read(4096))
                assert more
            return text.decode()

        until_prompt()
        for name in ("a.jpg", "b.jpg"):
            child.stdin.write(f"{name}\n".encode())
            answer = until_prompt()
            assert answer.startswith(name) and f"green: 60%{PLACE}" in answer
        child.stdin.close()
        assert child.wait(60) == 0


def test_save_labels_keeps_those_that_exist(darknet):
    Path("b.txt").unlink()
    before = Path("a.txt").read_text()
    assert "kept" in darknet("test", *MODEL, "-save_labels", stdin=b"a.jpg\nb.jpg\n").err
    assert Path("a.txt").read_text() == before
    assert [float(value) for value in Path("b.txt").read_text().split()] == [0, 0.5, 0.5, 0.5, 0.25]


def test_no_output_replaces_an_input(darknet):
    Path("a.jpg").rename("predictions.jpg")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert "red: 90%" in darknet("test", *MODEL, "predictions.jpg").out
    for name in (*MODEL, "obj.names", "c.jpg", "list.txt", "b.txt"):
        assert darknet("test", *MODEL, "b.jpg", "-out", name).status == 2
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=200, height=80)
        for frame in [*(av.VideoFrame.from_image(Image.new("RGB", (200, 80))) for _ in range(frames)), None]:
            container.mux(stream.encode(frame))


def test_demo_prints_each_frame_and_writes_a_video_and_json(darknet):
    write_video("in.mp4", 3)
    flags = ["-ext_output", "-thresh", ".7", "-out_filename", "out.mp4", "-json_file_output", "out.json"]
    outcome = darknet("demo", *MODEL, "in.mp4", *flags)
    assert outcome.status == 0 and outcome.out.count(f"Objects:\n\nred: 90%{PLACE}\n") == 3
    assert [entry["frame_id"] for entry in json.loads(Path("out.json").read_text())] == [1, 2, 3]
    with av.open("out.mp4") as video:
        assert [frame.to_ndarray(format="rgb24").max() > 100 for frame in video.decode()] == [True] * 3
    for flag in ("-out_filename", "-json_file_output"):
        assert darknet("demo", *MODEL, "in.mp4", flag, "in.mp4").status == 2


def test_ctrl_c_in_demo_keeps_the_json_so_far(darknet, monkeypatch):
    write_video("in.mp4", 3)
    monkeypatch.setattr(
        "yolo_engine.cli.darknet.detection.detection_lines", lambda *_: [signal.raise_signal(signal.SIGINT)]
    )
    assert darknet("demo", *MODEL, "in.mp4", "-json_file_output", "out.json").status == 130
    assert len(json.loads(Path("out.json").read_text())) == 1


def test_demo_opens_the_numbered_camera(darknet, monkeypatch):
    def refuse(source, *_):
        raise InputError(f"asked for {source.is_camera} {source.address}")

    monkeypatch.setattr("yolo_engine.media.video.VideoReader", refuse)
    assert "asked for True 3" in darknet("demo", *MODEL, "-c", 3).err


def test_darknets_own_data_files_need_not_exist(darknet):
    assert "lists 80 names" in darknet("test", "cfg/coco.data", *MODEL[1:], "a.jpg").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs a command"),
        (["recall", *MODEL], "no command 'recall'"),
        (["test", *MODEL, "a.jpg", "-benchmark_layers"], "does not support -benchmark_layers"),
        (["test", *MODEL, "a.jpg", "-map"], "does not support -map"),
        (["train", *MODEL, "-mjpeg_port", "8090"], "does not support -mjpeg_port"),
        (["train", *MODEL, "-gpus", "0,1"], "torchrun"),
        (["test", *MODEL, "-thresh", "25"], "-thresh takes a fraction"),
        (["test", *MODEL, "-thresh"], "-thresh takes a fraction"),
        (["test", *MODEL, "-out", "-ext_output"], "-out takes a file name"),
        (["test", *MODEL[1:]], "takes DATA CFG WEIGHTS"),
        (["test", *MODEL[1:], "a.jpg"], "DATA comes first"),
        (["test", "other.data", *MODEL[1:]], "other.data: no such file"),
        (["test", *MODEL, "missing.jpg"], "missing.jpg"),
        (["demo", *MODEL, "a.jpg"], "use detector test"),
        (["demo", *MODEL, "-out_filename", "res.avi"], "ends in .mp4"),
        (["map", *MODEL, "-points", "40"], "0, 11 or 101"),
        (["calc_anchors", "obj.data", "-width", "416"], "needs -width and -height"),
    ],
)
def test_mistakes_are_refused_by_name(darknet, words, message):
    outcome = darknet(*words)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize(
    "words",
    ["URL", "test MODEL URL", "test MODEL", "demo obj.data one.cfg URL", "demo MODEL URL extra", "demo MODEL -c URL"],
)
def test_a_url_in_the_wrong_place_gives_no_password_away(darknet, words):
    url = "http://me:hunter2@127.0.0.1:1/live"
    status, out, err = darknet(*words.replace("MODEL", " ".join(MODEL)).replace("URL", url).split(), stdin=url.encode())
    assert status and "hunter2" not in out + err and "http://127.0.0.1:1/live" in err


@pytest.mark.parametrize(("image", "kept"), [(1, []), (3, ["a.jpg", "b.jpg"])])
def test_ctrl_c_in_test_keeps_the_json_so_far(darknet, monkeypatch, image, kept):
    seen = []

    def lines(found, _):
        seen.append(found)
        return [signal.raise_signal(signal.SIGINT)] if len(seen) == image else []

    monkeypatch.setattr("yolo_engine.cli.darknet.detection.detection_lines", lines)
    Path("out.json").write_text(earlier := '[\n{\n "frame_id":1, "filename":"x.jpg", "objects": []}]')
    assert darknet("test", *MODEL, "-out", "out.json", stdin=b"a.jpg\nb.jpg\nc.jpg\n").status == 130
    assert Path("out.json").read_text() == earlier
    assert [
        entry["filename"] for path in Path().glob("out.partial.json") for entry in json.loads(path.read_text())
    ] == kept


def test_a_name_that_the_output_cannot_encode_is_escaped(darknet, monkeypatch):
    Path("obj.names").write_text("rød\ngreen\n", encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
        assert darknet("test", *MODEL, "a.jpg").status == 0
    assert rb"r\xf8d: 90%" in output.buffer.getvalue()


def test_help_lists_the_flags(darknet):
    assert "calc_anchors DATA [-num_of_clusters N]" in darknet("help").out


def test_map(darknet):
    """Red has 3 objects, and its detections are a hit, a hit with IoU 0.8, and a miss. Green's all miss."""
    assert darknet("map", *MODEL).out.splitlines() == [
        " detections_count = 6, unique_truth_count = 4  ",
        "class_id = 0, name = red, ap = 66.67%   \t (TP = 2, FP = 1) ",
        "class_id = 1, name = green, ap = 0.00%   \t (TP = 0, FP = 3) ",
        "",
        " for conf_thresh = 0.25, precision = 0.33, recall = 0.50, F1-score = 0.40 ",
        " for conf_thresh = 0.25, TP = 2, FP = 4, FN = 2, average IoU = 30.00 % ",
        "",
        " mean average precision (mAP@0.50) = 0.333333, or 33.33 % ",
    ]
    assert f"(mAP@0.50) = {7 / 11 / 2:f}" in darknet("map", *MODEL, "-points", 11).out
    assert f"(mAP@0.50) = {67 / 101 / 2:f}" in darknet("map", *MODEL, "-points", 101).out
    strict = darknet("map", *MODEL, "-iou_thresh", 0.9, "-thresh", 0.7).out
    assert "TP = 1, FP = 2, FN = 3" in strict and "(mAP@0.90) = 0.166667" in strict


@pytest.mark.parametrize(("flags", "name"), [([], "comp4_det_test_red.txt"), (["-out", "mine_"], "mine_red.txt")])
def test_valid_writes_voc_files_and_needs_no_labels(darknet, flags, name):
    for stem in "abc":
        Path(f"{stem}.txt").unlink()
    assert darknet("valid", *MODEL, *flags).status == 0
    stem, *numbers = Path("results", name).read_text().splitlines()[0].split()
    assert stem == "a" and list(map(float, numbers)) == pytest.approx([0.9, 51, 31, 151, 51])
    assert len(list(Path("results").iterdir())) == 2


def test_valid_writes_coco_results_and_reports_a_corrupt_image(darknet):
    append("obj.data", "eval=coco\nresults=sent\n")
    Path("c.jpg").write_text("not a picture")
    outcome = darknet("valid", *MODEL)
    results = json.loads(Path("sent/coco_results.json").read_text())
    assert outcome.status == 1 and "c.jpg" in outcome.err
    assert len(results) == 4 and results[0]["bbox"] == [50, 30, 100, 20]


@pytest.mark.parametrize(("side", "line"), [(400, " 40, 40, 160,100, 200,100"), (10, "1.0000,1.0000, 4.0000,2.5000, ")])
def test_calc_anchors(darknet, side, line):
    outcome = darknet("calc_anchors", "obj.data", "-num_of_clusters", 3, "-width", side, "-height", side)
    assert f"anchors = {line}" in outcome.out and "avg IoU = 100.00 %" in outcome.out
    assert Path("anchors.txt").read_text().startswith(line)
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 3, 1\n"


def test_train_writes_darknets_names_into_backup_and_resumes_from_last(darknet, tmp_path, monkeypatch):
    monkeypatch.setattr(History, "draw", lambda *_: None)
    data, last = write_dataset(tmp_path, 4, 2), "kept/toy_last.weights"
    append(data, "backup = kept/\n")
    assert "no such file" in darknet("train", data, write_cfg(tmp_path), last).err
    assert darknet("train", data, "toy.cfg", "-map", "-dont_show", "-nogpu").status == 0
    weights = {file.name for file in Path("kept").glob("*.weights")}
    assert weights == {"toy_last.weights", "toy_best.weights", "toy_final.weights"}

    before = Path(last).read_bytes()
    for start in ([], [last, "-clear"]):
        outcome = darknet("train", data, "toy.cfg", *start)
        assert outcome.status == 2 and "as WEIGHTS" in outcome.err and Path(last).read_bytes() == before
    assert "after step 6" in darknet("train", data, write_cfg(tmp_path, net="max_batches=8"), last, "-nogpu").err
    assert Network.from_cfg("toy.cfg", "kept/toy_final.weights").seen == 32
    assert "Loaded every layer" in darknet("train", data, write_cfg(tmp_path, "other"), last, "-nogpu").err


def test_train_with_map_and_no_valid_measures_on_train(darknet, tmp_path, monkeypatch):
    monkeypatch.setattr(History, "draw", lambda *_: None)
    data = write_dataset(tmp_path, 4, 2)
    Path(data).write_text(re.sub(r"valid.*\n", "", Path(data).read_text()))
    assert "mAP" in darknet("train", data, write_cfg(tmp_path), "-map", "-nogpu").out


@pytest.mark.parametrize("classes", [1, 80])
def test_the_cfg_counts_where_the_data_file_states_other_classes(darknet, classes):
    expected = darknet("map", *MODEL).out
    Path("obj.data").write_text(Path("obj.data").read_text().replace("classes = 2", f"classes = {classes}"))
    assert darknet("map", *MODEL)[:2] == (0, expected)
    status, out, err = darknet("test", *MODEL, "a.jpg")
    assert (status, "red: 90%" in out, f"classes={classes}" in err) == (0, True, True)


def test_valid_numbers_categories_as_darknet_does(darknet):
    append("obj.data", "eval=coco\n")
    assert [darknet("valid", *MODEL).status for _ in range(2)] == [0, 0]
    assert {row["category_id"] for row in json.loads(Path("results/coco_results.json").read_text())} == {1, 2}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("predictions.jpg", ["test", *MODEL, "a.jpg"]),
        ("anchors.txt", ["calc_anchors", "obj.data", "-width", 64, "-height", 64, "-num_of_clusters", 2]),
        ("results/comp4_det_test_red.txt", ["valid", *MODEL]),
    ],
)
def test_an_output_replaces_its_own_kind_and_no_other(darknet, name, arguments):
    darknet(*arguments)
    assert "write over" not in darknet(*arguments).err
    Path(name).write_text("my notes")
    assert "write over" in darknet(*arguments).err and Path(name).read_text() == "my notes"


def test_paths_in_a_data_file_start_from_the_working_folder(darknet):
    Path("cfg").mkdir()
    Path("obj.data").copy("cfg/obj.data")
    Path("cfg/list.txt").write_text(f"{Path('b.jpg').absolute()}\n")
    Path("cfg/obj.names").write_text("cat\ndog\n")
    assert darknet("map", "cfg/obj.data", *MODEL[1:]).out == darknet("map", *MODEL).out != ""
