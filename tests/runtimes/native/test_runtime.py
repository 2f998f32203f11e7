import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.darknet import samples
from tests.inference.networks import DETECTORS, write
from yolo_engine import Detector, InputError
from yolo_engine.ops import backend
from yolo_engine.runtimes.native import cores, runtime

IMAGES = list(np.random.default_rng(0).integers(0, 256, (6, 40, 50, 3), np.uint8))
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; "


@pytest.fixture
def cfg(tmp_path):
    return write(DETECTORS["v3"], tmp_path)[0].path


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(runtime, "cores", lambda: 3)
    monkeypatch.setattr(runtime, "FLOPS_A_THREAD", 1)


def scores(detector, image=IMAGES[0]):
    return detector(image, conf=0, iou=1).scores.tolist()


def test_it_is_the_default_on_a_cpu_and_agrees_with_torch(cfg):
    for fit in ("stretch", "letterbox"):
        native, torch = (Detector(cfg, device="cpu", fit=fit, runtime=name) for name in (None, "torch"))
        assert native.runtime == "native"
        np.testing.assert_allclose(scores(native), scores(torch), atol=1e-5)


def test_the_last_bit_does_not_depend_on_threads_batches_or_other_callers(cfg, three_threads):
    detector = Detector(cfg, device="cpu", size=96)
    expected = [scores(detector, image) for image in IMAGES]
    for batch_size in (None, 4):
        assert [found.scores.tolist() for found in detector.stream(IMAGES, 0, 1, batch_size=batch_size)] == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda image: scores(detector, image), IMAGES * 20)) == expected * 20


def test_a_detector_can_be_copied_and_sent_to_another_process(cfg):
    detector = Detector(cfg, device="cpu")
    expected = scores(detector)
    cfg.with_suffix(".weights").unlink()
    assert scores(copy.deepcopy(detector)) == scores(pickle.loads(pickle.dumps(detector))) == expected


def test_a_detector_that_is_sent_to_other_kernels_says_so(cfg, instruction_set):
    detector = Detector(cfg, device="cpu")
    expected = scores(detector)
    for other in set(backend.available()[:-1]) - {instruction_set}:
        backend.select(other)
        with pytest.raises(InputError, match="make the Detector in the process that runs it"):
            scores(pickle.loads(pickle.dumps(detector)))
        np.testing.assert_allclose(scores(detector), expected, atol=1e-6)


def test_a_forked_process_detects_although_its_parents_threads_are_gone(cfg):
    code = f"""
import multiprocessing, numpy
from yolo_engine import Detector
from yolo_engine.runtimes.native import runtime
runtime.cores, runtime.FLOPS_A_THREAD = lambda: 2, 1
detector = Detector({str(cfg)!r}, device="cpu", size=256)
def count(_):
    return len(detector(numpy.zeros((9, 9), "u1"), conf=0, iou=1))
count(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(count, [0, 1]).get(60))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[5120, 5120]"


@pytest.mark.parametrize(("words", "key"), [(["detect"], "detections"), (["bench", "--seconds", "0"], "layers")])
def test_commands_work_with_torch_absent(cfg, words, key):
    command = [sys.executable, "-c", f"{WITHOUT_TORCH}from yolo_engine.cli import main; main()", *words, cfg]
    assert json.loads(subprocess.check_output([*command, "--json", "-"]))[key]


def test_what_needs_torch_says_so_when_it_is_absent(cfg):
    command = [sys.executable, "-c", f"{WITHOUT_TORCH}from yolo_engine.cli import main; main()", "detect", cfg]
    done = subprocess.run([*command, "--runtime", "torch", "--json", "-"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n"), "needs torch" in done.stderr) == (2, 1, True)


def test_a_layer_that_it_lacks_goes_to_torch_with_one_notice(tmp_path, caplog):
    layers, *shape = DETECTORS["v4"]
    cfg = write((layers.replace("leaky", "normalize_channels"), *shape), tmp_path)[0].path
    assert Detector(cfg, device="cpu").runtime == "torch"
    assert ["normalize_channels, for layer 0" in message for message in caplog.messages] == [True]
    with pytest.raises(InputError, match="normalize_channels"):
        Detector(cfg, runtime="native")


def test_with_no_compiled_kernels_torch_runs_the_network(cfg, monkeypatch):
    monkeypatch.setattr(backend, "_selected", "reference")
    assert Detector(cfg, device="cpu").runtime == "torch"


def test_weights_are_checked_before_anything_is_planned(cfg):
    cfg.with_suffix(".weights").write_bytes(samples.header())
    with pytest.raises(InputError, match="cut short"):
        Detector(cfg, device="cpu")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/elsewhere", {"cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_threads_keep_to_physical_cores_and_quotas(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    pairs = {f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    for name, text in (pairs | {f"fs/cgroup/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    assert cores._machine_limit(tmp_path, tmp_path / "cgroup") == expected
