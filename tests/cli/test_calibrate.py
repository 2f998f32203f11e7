import json

import numpy as np
import pytest
from PIL import Image

from tests.inference.networks import write
from tests.runtimes.native.cases import any_plan
from yolo_engine import Detector, InputError
from yolo_engine.data import load_dataset
from yolo_engine.data.run_splits import RunSplits
from yolo_engine.ops import backend
from yolo_engine.runtimes.native import calibration
from yolo_engine.runtimes.native.steps import Processor

_CONV = "[conv] filters=16 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"
MODEL = f"{_CONV} {_CONV} {_CONV} [conv] filters=7 activation=linear [yolo] classes=2 num=1 anchors=9,12", 3, 32, 32


@pytest.fixture
def cfg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        pixels = np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{seed}.png")
    return write(MODEL, tmp_path)[0].path


def test_int8_is_close_to_float32_but_not_the_same(cli, cfg):
    status, out, err = cli("calibrate", cfg, "photos")
    assert (status, "2 layers in int8" in out, "mAP will not be measured" in err) == (0, True, True)
    with any_plan(0):  # layers as small as these would stay in float32
        exact, rough = (Detector(cfg, device="cpu", int8=file)("photos/0.png", 0, 1) for file in (None, "t.int8.json"))
    difference = np.abs(exact.scores - rough.scores).max()
    assert 1e-4 < difference < 0.03 if Processor(*backend.cpu.processor()).int8 else difference < 1e-4


def test_labels_give_the_change_in_map(cli, cfg):
    cli("detect", cfg, "photos", "--conf", "0.1", "--json", "found.json")
    for line in map(json.loads, cfg.with_name("found.json").read_text().splitlines()):
        (x1, y1, x2, y2), class_id = (line["detections"][0][key] for key in ("box", "class_id"))
        label = f"{class_id} {(x1 + x2) / 64} {(y1 + y2) / 64} {(x2 - x1) / 32} {(y2 - y1) / 32}"
        (cfg.parent / line["source"]).with_suffix(".txt").write_text(label)
    result = json.loads(cli("calibrate", cfg, "photos", "--json", "-").out)
    assert result["float32_map"] > 0.5 and result["int8_map"] > 0.3 and result["protocol"] == "voc"
    cfg.with_name("splits.json").write_text(RunSplits.of(load_dataset("photos").subset([0]), None, False).to_text())
    weights = cfg.with_suffix(".weights").rename("last.weights")
    assert "1 of the 3 scored images were trained on" in cli("calibrate", cfg, "photos", "--weights", weights).err


def test_ranges_for_other_weights_are_refused(cli, cfg):
    cli("calibrate", cfg, "photos")
    write(MODEL, cfg.parent, seed=1)
    with pytest.raises(InputError, match="other weights"):
        Detector(cfg, int8="t.int8.json")


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2, "weights": "", "ranges": {}}'])
def test_other_files_are_refused(cfg, text):
    cfg.with_name("r.json").write_text(text)
    with pytest.raises(InputError, match=r"r\.json.*calibrate"):
        Detector(cfg, int8="r.json")


def test_an_input_is_not_written_over(cli, cfg):
    assert cli("calibrate", cfg, "photos", "--out", "photos/0.png").status == 2


def test_a_rare_outlier_is_cut_off_and_a_common_one_kept():
    def best(outliers):
        counts = np.zeros(len(calibration._VALUES), np.int64)
        counts[np.searchsorted(calibration._VALUES, [1, 100])] = 10**9, outliers
        return calibration.best_range(counts)

    assert best(1) < 2 and best(10**6) > 90


def test_the_ranges_are_measured_with_the_fit_that_will_be_used(cli, cfg):
    Image.new("RGB", (64, 8), "red").save("wide.png")
    for photo in cfg.parent.glob("photos/*"):
        photo.write_bytes(cfg.with_name("wide.png").read_bytes())
    for fit in ("stretch", "letterbox"):
        assert cli("calibrate", cfg, "photos", "--fit", fit, "--out", f"{fit}.json").status == 0
    assert cfg.with_name("stretch.json").read_text() != cfg.with_name("letterbox.json").read_text()


def test_two_runs_do_not_share_a_file_of_ranges(cli, cfg):
    for run in (cfg.with_name("cats"), cfg.with_name("dogs")):
        run.mkdir()
        cfg.copy(run / "model.cfg")
        cfg.with_suffix(".weights").copy(run / "best.weights")
        cli("calibrate", run, "photos")
    assert {path.name for path in cfg.parent.glob("*.json")} == {"cats.int8.json", "dogs.int8.json"}
