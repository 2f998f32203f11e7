"""`Detector` on the CUDA kernels and graphs: emulated, and on a GPU if there is one."""

import gc
import runpy
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from tests import emulation
from tests.emulation.graphs import emulated_graphs
from tests.inference.toy import picture, write_model
from tests.ops.devices import GPUS
from tests.ops.test_front_ends import python
from yolo_engine import Detector, InputError
from yolo_engine.errors import GpuMemoryError
from yolo_engine.runtimes import cuda_graph


@pytest.fixture
def cfg(tmp_path):
    return write_model(tmp_path)


@pytest.fixture
def on_cpu(cfg):
    return Detector(cfg, fit="letterbox", device="cpu", runtime="torch")


@pytest.fixture(params=GPUS)
def device(request, on_cpu):
    """`on_cpu` is built first, before CPU tensors pass for a GPU's."""
    with ExitStack() as stack:
        if request.param == "emulated":
            stack.enter_context(emulation.emulated())
            stack.enter_context(emulated_graphs())
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def on_gpu(cfg, device):
    """Makes detectors."""
    return lambda **options: Detector(cfg, fit="letterbox", device=device, runtime="torch", **options)


def noise(seed, height, width):
    """Blocks of colour, far enough apart in score that the last bits of a convolution cannot reorder them."""
    blocks = np.random.default_rng(seed).permutation(256)[:48].astype(np.uint8).reshape(4, 4, 3)
    return blocks.repeat(height, 0).repeat(width, 1)


def assert_alike(found, expected, tolerance=1e-5):
    assert found.class_ids.tolist() == expected.class_ids.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, atol=tolerance)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=100 * tolerance)


def graphs(detector):
    return [plan.graph for plan in detector._runtime._plans.values()]


def test_one_graph_serves_images_of_any_size_and_earlier_results_stay(on_cpu, on_gpu):
    detector = on_gpu()
    images = [noise(0, 8, 8), noise(1, 5, 9), noise(2, 90, 70), noise(3, 3, 2)[::-1, :, ::-1], np.zeros((1, 1, 3), "B")]
    results, captured = zip(*[(detector(image), graphs(detector)) for image in images], strict=True)
    assert captured[0] == [None]
    assert captured[1] == captured[-1] != [None]
    for found, image in zip(results, images, strict=True):
        assert_alike(found, on_cpu(image))


def test_batches_and_options_have_graphs_of_their_own_up_to_a_limit(on_cpu, on_gpu, monkeypatch):
    monkeypatch.setattr(cuda_graph, "MOST_PLANS", 3)
    detector, images = on_gpu(), [noise(seed, 4 + seed, 9) for seed in range(7)]
    choices = (
        {"conf": 0.6, "iou": 0.1},
        {"agnostic": True, "clip": False},
        {"best_class": True},
        {"max_detections": 2},
    )
    for options in choices:
        for found, image in zip(detector.stream(images, batch_size=2, **options), images, strict=True):
            assert_alike(found, on_cpu(image, **options))
    assert 0 < len(graphs(detector)) <= 3


def test_one_graph_serves_all_thresholds(on_cpu, on_gpu):
    detector, image, counts = on_gpu(), noise(0, 8, 8), set()
    detector(image), detector(image)
    captured = graphs(detector)
    for conf, iou in ((0.6, 0.45), (0.05, 0.45), (0.05, 0.01), (0.05, 1), (1, 0)):
        assert_alike(found := detector(image, conf, iou), on_cpu(image, conf, iou))
        counts.add(len(found))
    assert graphs(detector) == captured != [None]
    assert len(counts) >= 4


def test_no_graph_is_replayed_after_another_of_its_stream_was_destroyed(on_cpu, on_gpu):
    detectors, image = [on_gpu() for _ in range(33)], noise(0, 8, 8)
    kept = detectors[0]
    for detector in (kept, kept, detectors[32], detectors[32]):
        detector(image)
    old = weakref.ref(graphs(kept)[0])
    del detector, detectors
    gc.collect()
    assert_alike(kept(image), on_cpu(image))
    gc.collect()
    assert old() is None and graphs(kept) != [None]


def test_a_failed_capture_is_not_tried_again_and_costs_no_answer(on_cpu, on_gpu, caplog):
    detector, calls = on_gpu(), []

    def fail_in_capture(*_):
        calls.append(gc.isenabled())
        if not gc.isenabled():
            raise RuntimeError("operation not permitted when stream is capturing\nSearch for it")

    detector._runtime.network.register_forward_hook(fail_in_capture)
    for seed in range(4):
        assert_alike(detector(noise(seed, 8, 8)), on_cpu(noise(seed, 8, 8)))
    assert calls == [True, True, False, True, True]
    (message,) = caplog.messages
    assert "(operation not permitted when stream is capturing)" in message


def test_capture_is_under_no_grad_whatever_the_callers_mode(on_cpu, on_gpu):
    detector, modes = on_gpu(), set()
    hook = lambda *_: modes.add((torch.is_inference_mode_enabled(), torch.is_grad_enabled()))  # noqa: E731
    detector._runtime.network.register_forward_hook(hook)
    with torch.inference_mode():
        detector(picture()), detector(picture())
    assert_alike(detector(picture()), on_cpu(picture()))
    assert modes == {(False, False)}


def with_room_for(most, detector):
    """Returns the list of the batch sizes that are tried."""
    tried = []

    def allocate(network, inputs):
        tried.append(len(inputs[0]))
        if tried[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")

    detector._runtime.network.register_forward_pre_hook(allocate)
    return tried


def test_a_stream_halves_its_batch_until_it_fits(on_cpu, on_gpu):
    detector, images = on_gpu(), [picture() if seed % 3 else noise(seed, 8, 8) for seed in range(15)]
    tried = with_room_for(2, detector)
    for found, image in zip(detector.stream(images, batch_size=8), images, strict=True):
        assert_alike(found, on_cpu(image))
    assert [size for size in tried if size > 2] == [8, 4]


def test_when_one_image_does_not_fit_a_line_says_what_to_lower(on_cpu, on_gpu):
    for detector in (on_gpu(), on_cpu):
        with_room_for(0, detector)
        with pytest.raises(GpuMemoryError, match=r"^the GPU is out of memory; lower the input size[^\n]*$"):
            detector(picture())


def test_more_detections_than_were_copied_back_are_all_found(on_cpu, on_gpu, monkeypatch):
    monkeypatch.setattr(cuda_graph, "FIRST_ROWS", 3)
    detector, few, many = on_gpu(), picture(), noise(0, 8, 8)
    assert len(on_cpu(few)) < 3 < len(on_cpu(many))
    for image in (few, few, few, many, few, many, many):
        assert_alike(detector(image), on_cpu(image))


def test_threads_take_turns(on_cpu, on_gpu):
    detector, images = on_gpu(), [noise(seed, 8, 8 + seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for found, image in zip(pool.map(detector, images), images, strict=True):
            assert_alike(found, on_cpu(image))


def test_detectors_that_torch_gave_the_same_stream_take_turns_too(on_gpu):
    runtimes = [on_gpu()._runtime for _ in range(33)]
    assert runtimes[0]._stream == runtimes[32]._stream
    assert runtimes[0]._graphs is runtimes[32]._graphs


def test_the_network_runs_channels_last_in_full_precision_unless_half_is_chosen(on_cpu, on_gpu):
    for half, dtype in ((False, torch.float32), (True, torch.float16)):
        detector, seen = on_gpu(half=half), []

        def look(network, inputs, outputs, seen=seen):
            tf32 = torch.backends.cudnn.conv.fp32_precision == "tf32"
            seen.append((outputs[0].dtype, inputs[0].stride(1), tf32, gc.isenabled()))

        detector._runtime.network.register_forward_hook(look)
        with torch.autocast(detector._runtime.device.type, torch.bfloat16):
            for _ in range(4):
                assert_alike(detector(picture()), on_cpu(picture()), 1e-3 if half else 1e-5)
        # Twice eagerly, once to capture, and then never again.
        assert seen == [(dtype, 1, False, collecting) for collecting in (True, True, False)]
        assert torch.backends.cudnn.allow_tf32
        assert gc.isenabled()


@pytest.mark.skipif(emulation.SANITIZE, reason="a real network is slow under a sanitizer")
def test_a_replayed_graph_gives_darknets_recorded_answers(shared, device, monkeypatch):
    folder = shared / "conformance"
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    check = runpy.run_path(str(folder / "check.py"))["check_network"]

    def replaying(cfg, weights, **_):
        detector = Detector(cfg, weights, device=device, runtime="torch")

        def detect(image, **options):
            for _ in range(2):
                detector(image, **options)
            assert graphs(detector)[-1] is not None
            return detector(image, **options)

        return detect

    check.__globals__["Detector"] = replaying
    assert check(folder / "expected/yolov4-tiny-wide.json", folder / "cfg/yolov4-tiny-wide.cfg") is None


def test_half_precision_on_a_cpu_is_refused(cfg, cli):
    with pytest.raises(InputError, match="needs a GPU"):
        Detector(cfg, device="cpu", half=True)
    assert cli("detect", cfg, "--device", "cpu", "--half", "--json", "-").status == 2


def test_tf32_is_turned_off_however_it_was_turned_on_and_nothing_is_left_changed():
    done = python(
        "import torch; from yolo_engine.runtimes.tf32 import without_tf32\n"
        "b = torch.backends\n"
        "def state(): return [x.fp32_precision for x in (b.cudnn.conv, b.cuda.matmul, b.cudnn, b.cudnn.rnn, b)]\n"
        "for change in ['0', 'b.fp32_precision = \"tf32\"', 'b.cudnn.fp32_precision = \"tf32\"',\n"
        "               'b.cudnn.allow_tf32 = True', 'torch.set_float32_matmul_precision(\"high\")']:\n"
        "    exec(change); before = state()\n"
        "    with without_tf32(): print(*state()[:2])\n"
        "    assert state() == before\n"
    )
    assert done.stdout == "ieee ieee\n" * 5
