"""`train` from a cfg that was not made for the dataset, and a run's folder as a model."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import yolo_engine
from tests.data.samples import voc_xml
from tests.training.toy import cfg_text, write_cfg, write_dataset
from yolo_engine import Detector, InputError, Network
from yolo_engine.darknet import Architecture
from yolo_engine.data import load_dataset
from yolo_engine.data.run_splits import RunSplits
from yolo_engine.training import loop
from yolo_engine.training.history import History
from yolo_engine.training.recipe import NEVER, Recipe

DRAW = History.draw
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(History, "draw", lambda *_: None)


@pytest.fixture
def five(tmp_path):
    """A model of five classes, with its weights beside it."""
    text = cfg_text(layers=("stopbackward=1", "", "")).replace("filters=14", "filters=20")
    (cfg := tmp_path / "five.cfg").write_text(text.replace("classes=2", "classes=5"))
    Network.from_cfg(cfg).save_weights("five.weights")
    return cfg


def train(cfg, data, **options):
    return yolo_engine.train(cfg, data, **{"device": "cpu", "out": "run"} | options)


def test_a_cfg_for_other_classes_is_refitted_and_the_folder_stands_for_the_model(cli, five, shapes):
    done = cli("train", five, shapes, "--epochs", 1, "--size", "48x40", "--device", "cpu", "--json", "-")
    assert all(said in done.err for said in ("Refitted", "stopbackward, which the refit turns off", "layers 0-2 from"))
    assert json.loads(done.out).items() >= {"step": 6, "folder": "runs/five"}.items()
    architecture = Architecture.from_cfg("runs/five")
    assert architecture.input_size == (48, 40) and Recipe.read(architecture).rules[0].first_step != NEVER

    picture = shapes.with_name("valid0.png")
    by_folder, by_weights = (
        Detector(*model, runtime="torch") for model in (["runs/five"], [five, "runs/five/best.weights"])
    )
    assert by_folder.names == by_weights.names == ("red", "green")
    assert np.array_equal(by_folder(picture, conf=0).boxes, by_weights(picture, conf=0).boxes)
    assert Network.from_cfg("runs/five").seen == 48
    assert "2 classes" in cli("info", "runs/five").out
    assert "Loaded every layer" in cli("train", "runs/five", shapes, "--until", 1, "--device", "cpu").err
    assert "random weights" in cli("train", five, shapes, "--until", 1, "--device", "cpu", "--scratch").err


def test_a_refitted_run_resumes_by_the_same_command_or_by_its_folder(five, shapes, tmp_path):
    whole = train(five, shapes, epochs=1, size=40, out="whole")
    train(five, shapes, epochs=1, size=40, until=2)
    train(five, shapes, epochs=1, size=40, until=3, resume=True)
    train("run", shapes, until=4, resume=True, out=None)
    run = train(five, shapes, resume=True)
    assert run.last.read_bytes() == whole.last.read_bytes()
    cfg = tmp_path / "run/model.cfg"
    cfg.write_text(cfg.read_text().replace("max_batches=6", "max_batches=7"))
    assert train(five, shapes, resume=True).step == 7
    assert train(five, shapes, resume=True, epochs=2).step == 12
    five.write_text(five.read_text().replace("learning_rate=0.001", "learning_rate=0.1"))
    with pytest.raises(InputError, match=r"give its cfg, run.model\.cfg"):
        train(five, shapes, resume=True)


def test_epochs_scale_a_fitting_cfgs_own_schedule(shapes, tmp_path):
    cfg = write_cfg(tmp_path, net="max_batches=2400\nburn_in=1000\npolicy=steps\nsteps=1200,1800\nscales=.1,.1")
    before = cfg.read_text()
    train(cfg, shapes, epochs=2, until=1)
    net = Architecture.from_cfg("run").net
    assert (net.integer("max_batches"), net.integer("burn_in"), net.integers("steps")) == (24, 2, (12, 18))
    assert cfg.read_text() == before


def test_without_a_refit_classes_are_mapped_by_name_or_refused(five, shapes, tmp_path):
    (tmp_path / "five.names").write_text("cat\ngreen\ndog\nowl\nbee\n")
    with pytest.raises(InputError, match="lacks: red"):
        train(five, shapes, refit=False)
    assert not (tmp_path / "run").exists()
    (tmp_path / "five.names").write_text("cat\ngreen\ndog\nowl\nRed\n")
    assert train(five, shapes, refit=False, until=1).folder.joinpath("model.names").read_text().split()[4] == "Red"


def swap_classes(folder):
    for label in folder.glob("*.txt"):
        label.write_text(str(1 - int(label.read_text()[0])) + label.read_text()[1:])
    (folder / "shapes.names").write_text("green\nred\n")


def test_a_resumed_run_follows_its_classes_by_name(tmp_path):
    cfg, data = write_cfg(tmp_path), write_dataset(tmp_path, 8, 2)
    whole = train(cfg, data, out="whole")
    train(cfg, data, until=2)
    (tmp_path / "shapes.names").write_text("cat\ngreen\n")
    with pytest.raises(InputError, match="lacks: cat"):
        train(cfg, data, resume=True)
    swap_classes(tmp_path)
    assert train(cfg, data, resume=True).last.read_bytes() == whole.last.read_bytes()


@pytest.mark.parametrize("kind", ["yolo", "detection"])
def test_starting_weights_keep_what_they_know_of_each_class(tmp_path, kind):
    cfg, data = write_cfg(tmp_path, kind=kind), write_dataset(tmp_path, 8, 2)
    first = train(cfg, data, out="first")
    swap_classes(tmp_path)
    second = train(write_cfg(tmp_path, kind=kind, net="learning_rate=0"), data, weights=first.folder, until=1)
    before, after = (Network.from_cfg(run.folder).layers[3].bias for run in (first, second))
    classes = [5, 6, 12, 13] if kind == "yolo" else list(range(8))
    assert torch.equal(after[classes], before[classes].view(-1, 2).flip(1).flatten())
    assert Detector(second.folder, runtime="torch").names == ("green", "red")


def test_patience_counts_epochs_without_a_better_map_and_the_callback_hears_of_each_step(shapes, tmp_path, monkeypatch):
    scores, heard = iter([0.1, 0.3, 0.3, 0.2]), []
    monkeypatch.setattr(loop, "evaluate", lambda *_, **__: type("Result", (), {"map": next(scores)}))
    run = train(write_cfg(tmp_path, net="batch=24"), shapes, epochs=50, patience=2, callback=heard.append)
    assert (run.step, run.stopped_early, run.best_map, run.max_batches) == (8, True, 0.3, 100)
    assert [(each.step, each.epoch, each.map) for each in heard[:2]] == [(1, 0.5, None), (2, 1, 0.1)]
    assert Network.from_cfg(run.folder, run.last).seen == 8 * 24


def test_ctrl_c_saves_and_then_reaches_the_script(shapes, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="keeps step 2"):
        train(write_cfg(tmp_path), shapes, callback=lambda now: now.step == 1 and os.kill(os.getpid(), signal.SIGINT))


@pytest.mark.parametrize(
    "options", [{"epochs": 0}, {"epochs": 1.5}, {"patience": -1}, {"scratch": True, "weights": "w"}]
)
def test_bad_arguments_are_refused(shapes, tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        train(write_cfg(tmp_path), shapes, **options)


def test_slow_saves_take_a_small_share_of_the_time(shapes, tmp_path, monkeypatch):
    clock, saves = [0.0], []

    def slow_save(path, state, groups):
        saves.append(state.step)
        clock[0] += 10

    monkeypatch.setattr(loop, "time", type("Time", (), {"monotonic": lambda: clock[0], "perf_counter": lambda: 0}))
    monkeypatch.setattr(loop, "write_checkpoint", slow_save)
    cfg = write_cfg(tmp_path, net="max_batches=12")
    train(cfg, shapes, val_every=4, callback=lambda _: clock.__setitem__(0, clock[0] + 100))
    assert saves == [0, 7, 12]


def test_the_record_of_splits_knows_images_that_were_moved_and_renamed(shapes, tmp_path):
    splits = RunSplits.beside(train(write_cfg(tmp_path), shapes, until=1).last)
    (tmp_path / "other").mkdir()
    for name, old in {"a": "valid0", "b": "train3", "train4": "valid1"}.items():
        for suffix in (".png", ".txt"):
            shutil.copy(shapes.with_name(old + suffix), tmp_path / "other" / (name + suffix))
    assert splits.trained_on(load_dataset("other")).tolist() == [1]
    assert not len(splits.held_out(load_dataset(shapes, "val")))


def test_a_run_of_the_first_release_resumes_with_its_own_images(shared, tmp_path):
    shutil.copytree(shared / "stored/41825c3", "stored", copy_function=shutil.copyfile)
    for folder in ("stored", "stored/run"):
        (tmp_path / folder).chmod(0o755)
    train("stored/toy.cfg", "stored/shapes", out="stored/run", resume=True, until=290)
    run = train("stored/toy.cfg", "stored/shapes", out="stored/run", resume=True)
    assert (run.step, len(RunSplits.beside(run.last).train)) == (300, 12)
    assert Detector(run.folder, runtime="torch")("stored/shapes/0.png").labels[0] == "red"


def test_a_run_of_the_first_release_keeps_a_number_for_each_spelling(shared, tmp_path):
    shutil.copytree(shared / "stored/41825c3", "stored", copy_function=shutil.copyfile)
    for folder in ("stored", "stored/run", "stored/shapes"):
        (tmp_path / folder).chmod(0o755)
    for number, label in enumerate(list(tmp_path.glob("stored/shapes/*.txt"))):
        if label.stem.isdecimal():
            label.with_suffix(".xml").write_text(
                voc_xml([(("Red", "red")[number % 2], (4, 4, 20, 20), False)], (64, 64))
            )
        label.unlink()
    run = train("stored/toy.cfg", "stored/shapes", out="stored/run", resume=True, until=281)
    assert (run.folder / "model.names").read_text() == "Red\nred\n"


def test_the_chart_is_scaled_to_the_loss_after_the_first_steps(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    history, limits = History(tmp_path / "metrics.csv"), []
    history.rewind(0)
    for step in range(1, 201):
        loss = 3 + 5000 / step**4
        parts = dict.fromkeys(["box", "object", "class"], loss / 3)
        history.add(step, {"rate": 1, "loss": loss, **parts, "map": None, "seconds": 1})
    save = Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *a, **k: (limits.extend(self.axes[0].get_ylim()), save(self, *a, **k))
    )
    DRAW(history, tmp_path / "chart.png")
    assert 2.9 < limits[0] < 3 < limits[1] < 3.1


@pytest.fixture
def unsplit(tmp_path):
    (tmp_path / "set").mkdir()
    write_dataset(tmp_path / "set", 20, 0).unlink()
    for file in (tmp_path / "set").glob("*.list"):
        file.unlink()
    return tmp_path / "set"


def test_a_run_says_when_its_starting_weights_learned_its_validation_images(cli, unsplit, tmp_path):
    first = train(write_cfg(tmp_path), unsplit, out="first", until=1, hold_out=False)
    said = cli("train", first.folder, unsplit, "--until", 1, "--device", "cpu").err
    held = len(RunSplits.beside("runs/first/last.weights").val)
    assert f"{held} of the {held} scored images were trained on" in said


def test_images_are_held_out_recorded_and_kept_on_resuming(unsplit, tmp_path):
    cfg, before = write_cfg(tmp_path), sorted(unsplit.iterdir())
    whole = train(cfg, unsplit, out="whole", seed=3)
    splits, dataset = RunSplits.beside(whole.best), load_dataset(unsplit)
    held, learned = splits.held_out(dataset).tolist(), splits.trained_on(dataset).tolist()
    assert whole.best_map is not None and 2 <= len(held) <= 6 and sorted(held + learned) == list(range(20))
    assert sorted(unsplit.iterdir()) == before

    train(cfg, unsplit, until=2, seed=3)
    moved = unsplit.rename(tmp_path / "moved")
    assert train(cfg, moved, resume=True).last.read_bytes() == whole.last.read_bytes()
    assert splits.held_out(load_dataset(moved)).tolist() == held
    for file in moved.glob("train1*"):
        file.unlink()
    with pytest.raises(InputError, match="other images"):
        train(cfg, moved, resume=True)


def test_a_flag_trains_on_everything(unsplit, tmp_path):
    run = train(write_cfg(tmp_path), unsplit, hold_out=False)
    assert run.best_map is None and len(RunSplits.beside(run.best).train) == 20
    with pytest.raises(InputError, match="--patience watches mAP"):
        train(write_cfg(tmp_path), unsplit, hold_out=False, patience=1, out="other")


def test_a_script_with_no_main_guard_trains_once(shapes, tmp_path):
    call = f"yolo_engine.train({str(write_cfg(tmp_path))!r}, {str(shapes)!r}, until=1, device='cpu').step"
    (tmp_path / "script.py").write_text(f"import yolo_engine\nprint({call})\n")
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


def test_the_command_ends_with_nothing_but_its_own_lines(shapes, tmp_path):
    command = [
        sys.executable,
        "-m",
        "yolo_engine",
        "train",
        write_cfg(tmp_path),
        shapes,
        "--until",
        "1",
        "--device",
        "cpu",
    ]
    done = subprocess.run([*command, "--out", tmp_path / "run"], cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0 and done.stderr.splitlines()[-1].startswith("Training"), done.stderr
