"""JPEG files to boxes. Every time is for one picture."""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from benchmarks import pipelines
from benchmarks.models import NAMES, find_model, photographs
from yolo_engine import Detector, ops
from yolo_engine.inference.export import export_onnx
from yolo_engine.media.images import read_image
from yolo_engine.runtimes.base import Selection

ROUNDS = 3
# A child's peak starts from its parent's, so the kernel's own count for the new program is read.
_MEASURED = (
    "import atexit, sys; from yolo_engine.cli import main; "
    "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); main(sys.argv[1:])"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_ENGINE_CACHE", str(path := tmp_path_factory.mktemp("models")))
        yield path


def take_turns(files, **contenders):
    """Median seconds a file. Each contender takes the whole list, in turn, after a round to warm up."""
    times = {name: [] for name in contenders}
    for turn in range(1 + ROUNDS):
        for name, contender in contenders.items():
            time.sleep(0.1)  # for the last one's threads to stop spinning
            start = time.perf_counter()
            list(contender(files if turn else files[:2]))
            times[name].append((time.perf_counter() - start) / len(files))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def check_agreement(detector, rows_of, path, conf):
    """From the same input, the same best score. OpenCV's [region] suppresses some of the others itself."""
    shape = detector.architecture.input
    rows = np.concatenate(list(rows_of(ops.preprocess([read_image(path)], (shape.width, shape.height)))))
    ours = detector(path, conf, iou=1).scores[:1]
    np.testing.assert_allclose(np.sort(rows[:, 5:], None)[::-1][: len(ours)], ours, atol=2e-3)
    return len(ours)


@pytest.mark.parametrize("name", NAMES)
def test_against_opencv_and_the_three_runtimes(name, shared, folder, report):
    (cfg, weights, conf), files = find_model(name, shared, folder), photographs(shared, name)
    detector = Detector(cfg, weights, device="cpu")
    if weights.parent == folder:  # seeded weights: take a threshold that leaves about 100 candidates, as real ones do
        conf = float(np.median([detector(path, 0, 1, max_detections=100).scores[-1] for path in files[:4]]))
    architecture, onnx = detector.architecture, folder / "m.onnx"
    size = (architecture.input.width, architecture.input.height)
    export_onnx(cfg, onnx, weights, form="raw", dynamic=False)
    runtimes = {
        "onnxruntime": pipelines.onnxruntime(onnx),
        "openvino": pipelines.openvino(onnx),
        "ncnn": pipelines.plain_ncnn(architecture, weights, folder / f"{name}.ncnn"),
    }
    rows = {"opencv": pipelines.opencv(cfg, weights)} | {
        key: lambda blob, run=run: pipelines.numpy_rows(run(blob), architecture, conf) for key, run in runtimes.items()
    }
    if name == "yolov2-tiny-voc":  # OpenCV zeroes [region] scores under the cfg's training key `thresh`
        (folder / "v2.cfg").write_text(cfg.read_text().replace("thresh", "#"))
        rows["opencv"] = pipelines.opencv(folder / "v2.cfg", weights)
    for rows_of in rows.values():
        assert sum(check_agreement(detector, rows_of, path, conf) for path in files[:4])

    def behind_our_seam(run):
        runtime = pipelines.Behind(architecture, run)
        return partial(map, lambda path: runtime([read_image(path)], Selection(conf)))

    times = take_turns(
        files,
        stream=partial(detector.stream, conf=conf),
        single=partial(map, partial(detector, conf=conf)),
        **{key: partial(map, pipelines.pipeline(rows_of, size, conf)) for key, rows_of in rows.items()},
        **{f"seam {key}": behind_our_seam(run) for key, run in runtimes.items()},
    )
    report(f"{name}, streamed", ours=times["stream"], opencv=times["opencv"])
    report(f"{name}, one at a time", ours=times["single"], opencv=times["opencv"])
    report(f"{name}, beside conversions", ours=times["single"], **{key: times[key] for key in runtimes})
    report(f"{name}, others in our pipeline", ours=times["single"], **{key: times[f"seam {key}"] for key in runtimes})


def test_int8(shared, folder, report, note):
    (cfg, weights, conf), files = find_model("yolov3-tiny", shared, folder), photographs(shared, "yolov3-tiny")
    note(command("calibrate", cfg, shared / "data/coco128", "--out", folder / "int8.json")[2].splitlines()[1])
    detector = Detector(cfg, int8=folder / "int8.json")
    peer = pipelines.pipeline(pipelines.opencv(cfg, weights), (416, 416), conf)
    times = take_turns(files, stream=detector.stream, single=partial(map, detector), opencv=partial(map, peer))
    report("yolov3-tiny int8, streamed", ours=times["stream"], opencv=times["opencv"])
    report("yolov3-tiny int8, one at a time", ours=times["single"], opencv=times["opencv"])


def test_yolov1_against_darknet(shared, folder, report):
    (cfg, weights, conf), files = find_model("yolov1", shared, folder), photographs(shared, "yolov1")
    (folder / "voc.names").write_text("\n".join(map(str, range(20))) + "\n")
    (folder / "voc.data").write_text(f"classes=20\nnames={folder}/voc.names\n")
    (folder / "data").symlink_to("/usr/share/darknet/data")  # it draws with these glyphs
    words = ["darknet", "detector", "test", "voc.data", cfg, weights, files[0]]
    log = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300, check=False).stdout
    darknet = float(log.split("Predicted in ")[1].split()[0])  # its own figure, for the network alone
    detector = Detector(cfg, weights, device="cpu")
    times = take_turns(files, stream=partial(detector.stream, conf=conf), single=partial(map, detector))
    report("yolov1, streamed", ours=times["stream"], darknet=darknet)
    report("yolov1, one at a time", ours=times["single"], darknet=darknet)


def command(*words):
    """A whole process: its seconds, its peak megabytes and its output."""
    start = time.perf_counter()
    out = subprocess.run([sys.executable, "-c", _MEASURED, *words], capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, int(out.split()[-1]) * 1024 / 1e6, out


@pytest.mark.parametrize("name", [*NAMES, "yolov1"])
def test_whole_process(name, shared, folder, tmp_path, monkeypatch, note):
    (cfg, weights, conf), files = find_model(name, shared, folder), photographs(shared, name)
    monkeypatch.setenv("YOLO_ENGINE_CACHE", str(tmp_path))
    detect = partial(command, "detect", cfg, "--weights", weights, "--conf", str(conf), "--out", tmp_path / "out")
    first, warm, many = detect(files[0]), sorted(detect(path) for path in files[1:4])[1], detect(*files)
    limit = 2 * weights.stat().st_size / 1e6 + 400
    note(
        f"{name}: first run {first[0]:.1f} s, {first[1]:.0f} MB; warm {warm[0]:.2f} s, {warm[1]:.0f} MB; "
        f"{len(files)} pictures {many[1]:.0f} MB; limit {limit:.0f} MB"
    )


def test_memory_is_flat_over_10000_frames(shared, folder, note):
    (cfg, weights, _), files = find_model(NAMES[0], shared, folder), photographs(shared, NAMES[0])
    resident = {}
    for count, _ in enumerate(
        Detector(cfg, weights, device="cpu").stream(files[n % len(files)] for n in range(10_000)), 1
    ):
        if count in (1000, 10_000):
            with open("/proc/self/statm") as file:  # noqa: PTH123
                resident[count] = int(file.read().split()[1]) * 4096 / 1e6
    note(f"from frame 1,000 to 10,000 memory grows by {resident[10_000] - resident[1000]:.1f} MB")
