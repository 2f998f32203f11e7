import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.darknet import samples
from tests.inference.networks import DETECTORS, write
from yolo_engine import Detector, InputError
from yolo_engine.runtimes.compiled import building, cache

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ENGINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "compiled"


@pytest.fixture
def cfg(tmp_path, folder):
    return write(DETECTORS["v3"], tmp_path)[0].path


def scores(cfg, runtime="ncnn", **options):
    found = Detector(cfg, runtime=runtime, device="cpu", **options)(IMAGE, conf=0.1, iou=1).scores
    assert len(found)
    return pytest.approx(found.tolist(), abs=1e-5) if runtime == "torch" else found.tolist()


def test_a_warm_detect_says_nothing_of_compiling_and_imports_no_torch(cfg, caplog, tmp_path):
    scores(cfg)
    assert "compiling t.cfg" in caplog.text
    command = [sys.executable, "-X", "importtime", "-m", "yolo_engine", "detect", cfg, "--device", "cpu"]
    log = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "ncnn" in imported and "torch" not in imported and "compiling" not in log


def test_new_weights_of_the_same_name_size_and_time_are_noticed(cfg):
    weights, first = cfg.with_suffix(".weights"), scores(cfg)
    status = weights.stat()
    write(DETECTORS["v3"], cfg.parent, seed=1)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert first != scores(cfg) == scores(cfg, "torch")


def test_an_edited_cfg_and_another_size_are_noticed(cfg):
    first = scores(cfg)
    assert first != scores(cfg, size=64) == scores(cfg, "torch", size=64)
    cfg.write_text(cfg.read_text().replace("leaky", "relu"))
    assert first != scores(cfg) == scores(cfg, "torch")


@pytest.mark.parametrize("kept", [0, 3, 1000, -1, -20])
def test_a_cut_entry_is_made_again(cfg, folder, kept):
    first = scores(cfg)
    [entry] = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:kept])
    assert scores(cfg) == first
    assert entry.read_bytes() == whole


def test_an_interrupted_run_leaves_nothing(cfg, folder, monkeypatch):
    def interrupt(outputs, path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(building, "write_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        scores(cfg)
    assert not list(folder.iterdir())


def test_runs_at_the_same_time_share_one_entry(cfg, folder):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(scores, [cfg] * 4))
    assert results == [scores(cfg, "torch")] * 4
    assert len(list(folder.iterdir())) == 1


def test_weights_replaced_while_compiling_do_not_poison_the_cache(cfg, folder, monkeypatch):
    traced_graph = building.traced_graph

    def after_a_save(architecture, weights):
        return traced_graph(architecture, samples.write_weights(architecture, weights, seed=1))

    monkeypatch.setattr(building, "traced_graph", after_a_save)
    with pytest.raises(InputError, match="changed while"):
        scores(cfg)
    assert not list(folder.iterdir())


def test_a_detector_outlives_its_files(cfg, folder):
    expected, detector = scores(cfg), Detector(cfg, device="cpu")
    for path in (*folder.iterdir(), cfg, cfg.with_suffix(".weights")):
        path.unlink()
    assert detector(IMAGE, conf=0.1, iou=1).scores.tolist() == expected


def test_it_runs_where_no_cache_can_be_written(cfg, monkeypatch, caplog):
    monkeypatch.setenv("YOLO_ENGINE_CACHE", str(cfg / "below a file"))
    assert scores(cfg) == scores(cfg, "torch")
    assert "YOLO_ENGINE_CACHE" in caplog.text


def test_tidying_drops_the_least_used_and_old_drafts(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    for age, name in enumerate(["a.model", "b.model", "c.model", ".old.part.model", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    (tmp_path / ".new.part.model").touch()
    cache.mark_used(tmp_path / "c.model")
    cache.tidy(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"a.model", "c.model", ".new.part.model", "notes.txt"}


def test_a_damaged_entry_is_made_again(cfg, folder):
    first = scores(cfg)
    [entry] = folder.iterdir()
    with entry.open("r+b") as file:
        file.seek(100)
        file.write(bytes(100))
    assert scores(cfg) == first


def test_weights_that_diverged_are_reported_on_every_run(cfg, caplog):
    weights = cfg.with_suffix(".weights")
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32("nan").tobytes())
    for _ in range(2):
        caplog.clear()
        Detector(cfg, device="cpu")
        assert "NaN" in caplog.text


def test_a_detector_can_be_sent_to_another_process(cfg):
    twin = pickle.loads(pickle.dumps(Detector(cfg, device="cpu")))
    assert twin(IMAGE, conf=0.1, iou=1).scores.tolist() == scores(cfg)


def test_a_forked_process_can_compile_and_detect(cfg):
    code = f"""
import multiprocessing, numpy, torch
from yolo_engine import Detector
torch.set_num_threads(2)
def count(options):
    return len(Detector({str(cfg)!r}, device="cpu", **options)(numpy.zeros((9, 9), "u1"), conf=0, iou=1))
count(dict(size=256, runtime="torch"))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(count, [dict(size=256), dict(size=256, runtime="torch")]).get(60))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[5120, 5120]"
