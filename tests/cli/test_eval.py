import json
import re
import shutil
import socket
import subprocess
import sys
from unittest import mock

import pytest
from PIL import Image

from tests.data.samples import write
from tests.inference.toy import picture, write_model
from yolo_engine import Detector
from yolo_engine.data import load_dataset
from yolo_engine.data.run_splits import RunSplits


@pytest.fixture
def data(tmp_path):
    """The toy model's two classes, in the other order. The red box is cut by the image's corner."""
    root = tmp_path / "set"
    write(root / "classes.txt", "green\nred\n")
    write(root / "g.txt", "0 0.375 0.625 0.5 0.5")
    write(root / "r.txt", "1 0.1875 0.1875 0.375 0.375")
    Image.fromarray(picture(color=(0, 255, 0))).save(root / "g.png")
    Image.fromarray(picture(0, 0)).save(root / "r.png")
    return root


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path)


def scored(cli, *args):
    status, out, err = cli("eval", *args, "--json", "-")
    assert status == 0, err
    return json.loads(out)


def test_a_model_and_what_it_saved_score_alike(cli, data, model, tmp_path):
    saving = "--save-coco", tmp_path / "coco.json", "--save-voc", tmp_path / "voc"
    result = scored(cli, data, "--cfg", model, "--match-iou", "0.5:0.95", *saving)
    assert (result["protocol"], result["map"], result["per_class"]) == ("voc", 1, {"green": 1, "red": 1})
    assert len(result["iou_thresholds"]) == 10
    cli("detect", model, data, "--json", tmp_path / "found.jsonl")
    for name in ("coco.json", "voc", "found.jsonl"):
        assert scored(cli, data, "--detections", tmp_path / name, "--protocol", "coco")["map"] == pytest.approx(1)
    assert scored(cli, data, "--detections", tmp_path / "voc", "--conf", 0.97)["per_class"] == {"green": 0, "red": 1}


def test_darknet_does_not_clip(cli, data, model):
    assert scored(cli, data, "--cfg", model, "--protocol", "darknet", "--match-iou", 0.75)["per_class"]["red"] == 0


def test_the_table_and_plots_keep_names_as_text(cli, data, model, tmp_path):
    names = write(data / "classes.txt", "_$\\bad{$ [b]\n猫\n")
    status, out, _ = cli("eval", data, "--cfg", model, "--names", names, "--plots", tmp_path / "plots")
    assert (status, "_$\\bad{$ [b]" in out, "protocol voc, IoU 0.5" in out) == (0, True, True)
    for name in ("precision_recall.png", "errors.png"):
        with Image.open(tmp_path / "plots" / name) as plot:
            assert plot.width > 500


def test_plots_of_no_detections(cli, data, tmp_path):
    assert cli("eval", data, "--detections", write(tmp_path / "none.json", "[]"), "--plots", tmp_path).status == 0


def test_a_corrupt_image_is_reported_and_its_objects_are_missed(cli, data, model):
    write(data / "g.png", "broken")
    status, out, err = cli("eval", data, "--cfg", model, "--json", "-")
    assert (status, json.loads(out)["per_class"], "g.png" in err) == (1, {"green": 0, "red": 1}, True)


def test_size_and_runtime_reach_the_detector(cli, data, model):
    with mock.patch("yolo_engine.inference.Detector", wraps=Detector) as spy:
        result = scored(cli, data, "--cfg", model, "--runtime", "torch", "--size", "128x64")
    assert (spy.call_args.kwargs["size"], spy.call_args.kwargs["runtime"]) == ((128, 64), "torch")
    assert result["map"] < 1  # the toy's boxes keep their size in the input's pixels


def test_two_processes_under_torchrun_give_the_result_of_one(cli, data, model, tmp_path):
    for number in range(5):
        Image.fromarray(picture(number % 3, 1)).save(data / f"{number}.png")
        write(data / f"{number}.txt", "1 0.375 0.375 0.5 0.5")
    write(data / "1.png", "broken")  # the second process meets it
    command = ["eval", data, "--cfg", model, "--device", "cpu", "--json", "-", "--save-coco"]
    one = cli(*command, tmp_path / "one.json")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    torchrun += ["--local-addr=127.0.0.1", f"--master-port={port}", "-m", "yolo_engine"]
    two = subprocess.run([*torchrun, *command, tmp_path / "two.json"], capture_output=True, text=True, timeout=300)
    assert (two.returncode, two.stdout, two.stderr.count("skipped ")) == (1, one.out, 1), two.stderr
    assert 0 < json.loads(one.out)["per_class"]["red"] < 1
    assert (tmp_path / "two.json").read_text() == (tmp_path / "one.json").read_text()


def test_a_turned_photograph_is_scored_upright(cli, data, model):
    exif = Image.Exif()
    exif[0x0112] = 6
    (data / "r.png").unlink()
    Image.fromarray(picture(0, 0)).rotate(90).save(data / "r.jpg", exif=exif, quality=100, subsampling=0)
    assert scored(cli, data, "--cfg", model)["per_class"]["red"] == 1


def test_label_faults_stop_it_before_the_model_loads(cli, data):
    write(data / "g.txt", "0 12 20 16 16")
    status, _, err = cli("eval", data, "--cfg", "absent.cfg")
    assert (status, "g.txt:1:" in err) == (2, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "either --cfg"),
        ("--detections none.json --iou 0.5", "--match-iou"),
        ("--detections none.json --match-iou 50", "at most 1"),
        ("--detections none.json --match-iou a:b", "a range"),
        ("--detections none.json --match-iou 0.5 --protocol coco", "its own"),
        ("--detections none.json --size 416", "need --cfg"),
        ("--detections none.json --conf 25", "from 0 to 1"),
        ("--detections none.json --save-coco none.json", "also an input"),
        ("--detections none.json --save-coco x --json x", "one file"),
        ("--detections voc --save-voc voc", "also an input"),
        ("--detections none.json --plots none.json", "is a file"),
        ("--cfg toy.cfg --json toy.weights", "write over"),
    ],
)
def test_mistakes(options, message, cli, data, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "none.json", "[]")
    write(tmp_path / "voc" / "comp4_det_test_red.txt")
    status, _, err = cli("eval", data, *options.split())
    assert (status, message in err) == (2, True), err


def test_the_printed_threshold_keeps_the_detections_that_set_it(cli, data, model):
    conf = re.search(r"--conf (\S+)", cli("eval", data, "--cfg", model).out)[1]
    assert float(conf) == scored(cli, data, "--cfg", model)["conf"]
    lines = cli("detect", model, data, "--conf", conf, "--json", "-").out.splitlines()
    assert [len(json.loads(line)["detections"]) for line in lines] == [1, 1]


@pytest.fixture
def run(data, model, tmp_path):
    """The options for a run's weights. It was trained on the green image, and held out the red."""
    dataset, weights = (
        load_dataset(data),
        write(tmp_path / "run/last.weights", model.with_suffix(".weights").read_bytes()),
    )
    write(weights.with_name("splits.json"), RunSplits.of(dataset.subset([0]), dataset.subset([1]), True).to_text())
    return "--cfg", model, "--weights", weights


def test_a_run_is_scored_on_what_it_held_out(cli, data, model, run, tmp_path):
    moved = data.rename(tmp_path / "moved")
    for split in ((), ("--split", "val")):
        result = scored(cli, moved, *run, *split)
        assert (result["split"], result["per_class"], result["trained_on"]) == ("held-out", {"red": 1}, 0)
    _, out, err = cli("eval", moved, *run, "--split", "all", "--report", tmp_path / "report.html")
    assert "2 images, of which 1 were trained on" in out
    assert "1 of the 2 scored images were trained on" in err
    assert "were trained on" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert scored(cli, moved, "--cfg", model)["trained_on"] is None
    assert "no split 'val'" in cli("eval", moved, "--cfg", model, "--split", "val").err


def test_detector_map_says_what_a_run_was_trained_on(cli, data, model, run, tmp_path):
    write(tmp_path / "valid.txt", "\n".join(map(str, load_dataset(data).paths)))
    names = model.with_suffix(".names")
    darknet = write(tmp_path / "d.data", f"classes=2\nvalid={tmp_path / 'valid.txt'}\nnames={names}\n")
    assert "1 of the 2 scored images were trained on" in cli("detector", "map", darknet, model, run[-1]).err


def test_trained_images_are_counted_in_any_split(cli, data, run, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(data, tmp_path / "both" / split)
    assert scored(cli, tmp_path / "both", *run)["split"] == "held-out"
    assert scored(cli, tmp_path / "both", *run, "--split", "test")["trained_on"] == 1


def test_hotcoco_is_imported_only_for_its_protocol(data, tmp_path):
    arguments = ["eval", str(data), "--detections", str(write(tmp_path / "none.json", "[]"))]
    program = f"import sys; sys.modules['hotcoco'] = None; from yolo_engine.cli import main; main({arguments})"
    assert "mAP 0.00%" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout


@pytest.mark.parametrize(("lowest", "cut"), [(0.25, 0.25), (0.01, None)])
def test_detections_cut_by_a_threshold_give_a_lower_bound(lowest, cut, cli, data, tmp_path):
    rows = "".join(f"g {lowest + step / 20} 1 1 9 9\n" for step in range(10))
    saved = write(tmp_path / "comp4_det_test_green.txt", rows)
    assert scored(cli, data, "--detections", saved)["cut"] == cut
    assert ("lower bound" in cli("eval", data, "--detections", saved).out.splitlines()[-1]) == bool(cut)


def test_a_link_to_a_runs_weights_stands_for_the_run(cli, data, model, run, tmp_path):
    (link := tmp_path / "current.weights").symlink_to(run[-1])
    assert scored(cli, data, "--cfg", model, "--weights", link)["split"] == "held-out"
