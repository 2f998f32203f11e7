"""Whole runs, through the `train` command."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.training.toy import cfg_text, write_cfg, write_dataset
from yolo_engine import Detector, Network
from yolo_engine.training.history import History
from yolo_engine.training.optimizer import named_arrays
from yolo_engine.training.trainer import Trainer

EVERYTHING = "optimizer=adamw\nema_decay=.9\nmosaic=1\nhue=.1\nsubdivisions=2\npolicy=sgdr\nresize_step=8\n"
LEARNING = "optimizer=adamw\nlearning_rate=.02\npolicy=sgdr\nburn_in=10\npower=1\nbatch=8\nmax_batches=150\n"
DRAW = History.draw


@pytest.fixture
def train(cli, shapes, tmp_path, monkeypatch):
    """Train a toy cfg into tmp_path/`out`. The chart, which takes longer than such a run, is left out."""
    monkeypatch.setattr(History, "draw", lambda *_: None)

    def run(*args, out="run", data=shapes, **settings):
        target = ["--out", tmp_path / out] if out else []
        return cli("train", write_cfg(tmp_path, **settings), data, "--device", "cpu", *target, *args)

    return run


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return [{**row, "seconds": None} for row in csv.DictReader(file)]


def contents(folder, pattern="*.weights"):
    return {file.name: file.read_bytes() for file in folder.glob(pattern)}


@pytest.mark.parametrize("kind", ["yolo", "region", "detection", "gaussian"])
def test_every_head_learns_and_best_weights_give_the_reported_map(train, cli, shapes, tmp_path, kind):
    net = LEARNING.replace(".02", ".005").replace("150", "250") if kind == "detection" else LEARNING
    result = json.loads(train("--json", "-", net=net + "ema_decay=.9", head="jitter=.1", kind=kind).out)
    model = ["--cfg", tmp_path / "toy.cfg", "--weights", result["best"]]
    scored = cli("eval", shapes, "--split", "val", *model, "--json", "-")
    assert json.loads(scored.out)["map"] == pytest.approx(result["best_map"])
    assert result["best_map"] > 0.7


def test_a_run_leaves_its_files(train, tmp_path, monkeypatch):
    monkeypatch.setattr(History, "draw", DRAW)
    outcome, run = train("--val-every", 4), tmp_path / "run"
    assert (
        outcome.status == 0 and "Starting from random weights" in outcome.err and "last.weights: step 6" in outcome.out
    )
    rows = metrics(run)
    assert [(row["step"], bool(row["map"])) for row in rows] == [(str(n), n in (4, 6)) for n in range(1, 7)]
    assert float(rows[0]["loss"]) == pytest.approx(sum(float(rows[0][k]) for k in ("box", "object", "class")), rel=1e-4)
    assert Network.from_cfg(tmp_path / "toy.cfg", run / "last.weights").seen == 24
    with Image.open(run / "chart.png") as chart, Image.open(run / "batch.jpg") as batch:
        assert chart.width > chart.height and batch.size == (140, 140)


@pytest.mark.parametrize("net", [EVERYTHING, "freeze_bn=1", "adam=1"])
def test_a_paused_run_ends_with_the_bytes_of_an_unbroken_one(train, tmp_path, net):
    settings = {"net": net, "head": "random=1", "dropout": True, "layers": ("stopbackward=1", "dont_update=4", "")}
    train("--val-every", 2, "--seed", 7, out="whole", **settings)
    assert "step 3 of 6" in train("--val-every", 2, "--seed", 7, "--until", 3, **settings).out
    assert "after step 3" in train("--val-every", 2, "--resume", **settings).err
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")
    assert metrics(tmp_path / "run") == metrics(tmp_path / "whole")


def test_resume_after_kill_9(train, shapes, tmp_path):
    settings = {"net": EVERYTHING + "max_batches=60", "dropout": True}
    train("--val-every", 7, out="whole", **settings)
    no_chart = "from yolo_engine import cli; from yolo_engine.training.history import History as H; H.draw = print"
    command = [sys.executable, "-c", f"{no_chart}; cli.main()", "train", tmp_path / "toy.cfg", shapes]
    command += ["--val-every", "7"]
    log = tmp_path / "run/metrics.csv"
    with subprocess.Popen([*command, "--device", "cpu", "--out", log.parent], cwd=Path(__file__).parents[2]) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 10):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert train("--val-every", 7, "--resume", **settings).status == 0
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")
    assert metrics(tmp_path / "run") == metrics(tmp_path / "whole")


def test_resume_after_a_crash_at_each_write(train, tmp_path, monkeypatch):
    replace, arguments, settings = Path.replace, ("--val-every", 1, "--resume"), {"net": EVERYTHING + "max_batches=2"}
    writes = []
    monkeypatch.setattr(Path, "replace", lambda *paths: writes.append(replace(*paths)))
    train(*arguments, out="whole", **settings)
    assert len(writes) > 8
    for fatal in range(len(writes)):
        counter = iter(range(-fatal, 100))
        monkeypatch.setattr(Path, "replace", lambda *paths, n=counter: replace(*paths) if next(n) else sys.exit(9))
        assert train(*arguments, out=f"{fatal}", **settings).status == 9
        assert train(*arguments, out=f"{fatal}", **settings).status == 0
        assert contents(tmp_path / f"{fatal}") == contents(tmp_path / "whole")
        assert metrics(tmp_path / f"{fatal}") == metrics(tmp_path / "whole")


def test_ctrl_c_finishes_the_step_and_saves(train, monkeypatch):
    step = Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda self, n: (n == 2 and os.kill(os.getpid(), signal.SIGINT)) or step(self, n)
    )
    outcome = train()
    assert outcome.status == 130 and "step 2 of 6" in outcome.out
    assert "after step 2" in train("--resume").err


def test_a_new_run_never_overwrites_an_old_one(train, tmp_path, monkeypatch):
    train()
    before = contents(tmp_path / "run", "*")
    outcome = train("--seed", 1)
    assert outcome.status == 2 and "--resume" in outcome.err and contents(tmp_path / "run", "*") == before
    (tmp_path / "run/checkpoint.safetensors").unlink()
    assert "no checkpoint to resume" in train("--resume").err
    assert (tmp_path / "run/last.weights").read_bytes() == before["last.weights"]

    monkeypatch.chdir(tmp_path)
    assert [
        Path(train(*args, out=None).out.split(":")[0]).parent.name for args in ([], ["--until", 1], ["--resume"])
    ] == [
        "toy",
        "toy-2",
        "toy-2",
    ]


def test_a_folder_in_use_is_refused(train, tmp_path):
    train("--until", 1)
    with FileLock(tmp_path / "run/.lock"):
        assert "in use" in train("--resume").err


def test_resume_takes_a_longer_schedule_but_no_other_network_or_images(train):
    train()
    for outcome in (
        train("--resume", kind="region"),
        train("--resume", net="optimizer=adamw"),
        train("--resume", "--split", "val"),
    ):
        assert outcome.status == 2 and "start a new run" in outcome.err
    outcome = train("--resume", net="max_batches=8")
    assert "has changed" in outcome.err and "step 8" in outcome.out


def test_checkpoint_format_1(train, tmp_path):
    """Later releases must go on reading exactly this."""
    train(net="optimizer=adamw\nema_decay=.9\nfreeze_bn=1", layers=("", "", "stopbackward=1"))
    with safe_open(tmp_path / "run/checkpoint.safetensors", "pt") as file:
        metadata, names = file.metadata(), set(file.keys())
    assert (metadata["format"], metadata["version"]) == ("yolo_engine.checkpoint", "1")
    assert json.loads(metadata["state"]).keys() == {"seed", "cfg", "data", "step", "best_map", "best_step", "scaler"}
    assert names == {
        *(f"weights/{i}.{name}" for i in range(3) for name in ("bias", "scale", "mean", "variance", "kernel")),
        *(f"{group}/3.{name}" for group in ("weights", "average") for name in ("bias", "kernel")),
        *(f"optimizer/3.{name}.{key}" for name in ("bias", "kernel") for key in ("step", "exp_avg", "exp_avg_sq")),
    }


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a usable checkpoint"),
        (lambda path: torch.save({}, path), "not a usable checkpoint"),
        (lambda path: save_file({"x": torch.ones(1)}, path), "another program"),
        (lambda path: save_file({}, path, {"format": "yolo_engine.checkpoint", "version": "2"}), "upgrade"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_nothing_is_lost(train, tmp_path, damage, message):
    train("--until", 1)
    damage(tmp_path / "run/checkpoint.safetensors")
    before = contents(tmp_path / "run", "*")
    outcome = train("--resume")
    assert outcome.status == 2 and message in outcome.err and contents(tmp_path / "run", "*") == before


def test_divergence_stops_the_run_and_keeps_the_last_good_state(train, tmp_path):
    outcome = train("--val-every", 2, net="policy=steps\nsteps=3\nscales=1e15")
    assert outcome.status == 2 and "diverged at step 4" in outcome.err and "keeps step 2" in outcome.err
    train("--val-every", 2, "--resume")
    train("--val-every", 2, out="whole")
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("edit", "report"),
    [
        (lambda text: text, "Loaded every layer"),
        (lambda text: text.replace("filters=14", "filters=20").replace("classes=2", "classes=5"), "layer 3 afresh"),
        (lambda text: text.split("[convolutional]\nfilters=14")[0], "Loaded layers 0-2 from"),
    ],
)
def test_fine_tuning_says_what_it_loaded_and_counts_from_zero(train, tmp_path, edit, report):
    (tmp_path / "old.cfg").write_text(edit(cfg_text()))
    old = Network.from_cfg(tmp_path / "old.cfg")
    old.seen = 10**9
    old.save_weights(tmp_path / "old.weights")
    assert report in train("--weights", tmp_path / "old.weights", layers=("", "stopbackward=1", "")).err
    new = Network.from_cfg(tmp_path / "toy.cfg", tmp_path / "run/last.weights")
    assert new.seen == 24 and torch.equal(named_arrays(new)["1.kernel"], named_arrays(old)["1.kernel"])


def test_a_bundled_name_stands_for_its_weights(train, tmp_path, monkeypatch):
    Network.from_cfg(write_cfg(tmp_path)).save_weights(tmp_path / "found.weights")
    monkeypatch.setattr(
        "yolo_engine.zoo.find_weights", lambda model: model.classes == 80 and tmp_path / "found.weights"
    )
    assert "found.weights" in train("--weights", "yolov3-tiny").err


def test_a_full_gpu_is_reported_with_the_cure(train, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", step)
        outcome = train()
    assert outcome.status == 2 and "raise subdivisions" in outcome.err
    assert "step 6" in train("--resume", net="subdivisions=2").out


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_reported_and_the_checkpoint_survives(train, tmp_path, monkeypatch):
    train("--until", 2)
    before, write = contents(tmp_path / "run", "*"), Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda _, data: write(Path("/dev/full"), data))
    outcome = train("--resume")
    assert outcome.status == 2 and "No space left" in outcome.err and contents(tmp_path / "run", "*") == before


def test_a_run_may_not_put_its_pictures_among_the_datasets(train, tmp_path):
    write_dataset(tmp_path, train=2, val=0).unlink()
    outcome = train(data=tmp_path)
    assert outcome.status == 2 and "would join the dataset" in outcome.err and not (tmp_path / "run").exists()


def test_a_json_target_that_would_lose_a_file_is_refused_before_training(train, shapes, tmp_path):
    for target in (shapes, shapes.with_name("train0.txt")):
        assert train("--json", target).status == 2 and not (tmp_path / "run").exists()


def test_a_stray_world_size_is_ignored_and_an_incomplete_launch_is_explained(train, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    assert train("--until", 1).status == 0
    monkeypatch.setenv("RANK", "0")
    outcome = train(out="other")
    assert outcome.status == 2 and "cannot be joined" in outcome.err


def test_a_batch_of_one_is_pointed_out_or_refused_if_batch_norm_cannot_work(train):
    assert "a setting for detection" in train(net="batch=1").err
    outcome = train(net="subdivisions=4\nwidth=8\nheight=8", out="other")
    assert outcome.status == 2 and "too few for the batch norm" in outcome.err


def test_frozen_layers_with_nothing_loaded_are_pointed_out(train):
    assert "random for good: layers 0-1" in train(layers=("", "stopbackward=1", "")).err


def test_classes_are_numbered_as_the_cfgs_names_are(train, shapes, tmp_path):
    (tmp_path / "toy.names").write_text("Green\nRed\n")
    train(net=LEARNING)
    found = Detector(tmp_path / "toy.cfg", tmp_path / "run/last.weights")(shapes.with_name("valid0.png"), conf=0.01)
    assert found.class_ids[0] == 1
    (tmp_path / "toy.names").write_text("cat\ndog\n")
    assert "Refitted" in train("--until", 1, out="other").err
    assert Detector(tmp_path / "toy.cfg", tmp_path / "other/last.weights", runtime="torch").names == ("red", "green")


def test_corrupt_images_are_reported_once_and_the_rest_are_trained_on(train, tmp_path):
    data = write_dataset(tmp_path, train=4, val=2)
    for name in ("train1.png", "valid1.png"):
        (tmp_path / name).write_text("not a picture")
    outcome = train("--val-every", 2, data=data)
    assert outcome.status == 1 and "step 6" in outcome.out
    assert outcome.err.count("train1.png") == outcome.err.count("valid1.png") == 1


@pytest.mark.parametrize("row", ["0 20 20 10 10", "2 .5 .5 .2 .2", "0 0,5 0,5 0,2 0,2"])
def test_a_bad_label_is_refused_before_anything_is_written(train, tmp_path, row):
    data = write_dataset(tmp_path, train=2, val=1)
    (tmp_path / "train1.txt").write_text(row)
    outcome = train(data=data)
    assert outcome.status == 2 and "train1.txt:1" in outcome.err and not (tmp_path / "run").exists()


def test_mostly_background_and_no_validation_split(train, tmp_path):
    write_dataset(tmp_path, train=12, val=0)
    for index in range(1, 12):
        (tmp_path / f"train{index}.txt").write_text("")
    outcome = train("--no-hold-out", data=shutil.copy(tmp_path / "train.list", tmp_path / "list.txt"))
    assert outcome.status == 0 and "no val split" in outcome.err
    assert (tmp_path / "run/best.weights").read_bytes() == (tmp_path / "run/last.weights").read_bytes()
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run/checkpoint.safetensors").values())


def test_validating_on_training_images_is_pointed_out(train):
    assert "48 of the images" in train("--val-split", "train").err
