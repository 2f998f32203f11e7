import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from tests.inference.toy import CFG, picture, write_model
from yolo_engine import Detector, InputError, Network
from yolo_engine.inference.tiling import TiledDetector

YELLOW = (255, 255, 0)
SCENES = [picture(n % 4, n // 4, cell=(8 + 4 * n, 8)) for n in range(11)]


@pytest.fixture
def cfg(tmp_path):
    return write_model(tmp_path)


@pytest.fixture(params=["native", "torch"])
def detector(cfg, request):
    return Detector(cfg, device="cpu", runtime=request.param)


def test_nothing_found_gives_zero_rows(detector):
    found = detector(picture(color=0))
    assert (found.boxes.shape, found.scores.shape, found.class_ids.shape) == ((0, 4), (0,), (0,))


def test_boxes_are_in_the_pixels_of_the_image_however_it_is_given(detector, tmp_path):
    pixels = picture(cell=(40, 16))
    Image.fromarray(pixels).save(tmp_path / "a.png")
    mirrored_view = pixels[:, ::-1].copy()[:, ::-1]
    for source in (pixels, mirrored_view, Image.fromarray(pixels), tmp_path / "a.png"):
        found = detector(source)
        np.testing.assert_allclose(found.boxes, [[20, 24, 100, 56]], atol=1e-3)
        np.testing.assert_allclose(found.scores, [1 / (1 + np.exp(-4))], atol=1e-5)
        assert (found.labels, found.width, found.height) == (["red"], 160, 64)
    assert found.source == str(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, ["red", "green"]),
        ({"conf": 0.96}, ["red"]),
        ({"agnostic": True}, ["red"]),
        ({"agnostic": True, "iou": 1}, ["red", "green"]),
        ({"max_detections": 1}, ["red"]),
        ({"best_class": True}, ["red"]),
    ],
)
def test_options_reach_calls_and_streams(detector, options, labels):
    (streamed,) = detector.stream([picture(color=YELLOW)], **options)
    assert detector(picture(color=YELLOW), **options).labels == streamed.labels == labels


def test_boxes_are_clipped_unless_asked_not_to(detector):
    np.testing.assert_allclose(detector(picture(0, 0)).boxes, [[0, 0, 12, 12]], atol=1e-4)
    np.testing.assert_allclose(detector(picture(0, 0), clip=False).boxes, [[-4, -4, 12, 12]], atol=1e-4)


def test_fit_follows_the_cfg_unless_given(cfg):
    wide = picture()[8:24]  # letterboxing puts the rows back where they were
    cfg.write_text(CFG.replace("[net]", "[net]\nletter_box=1"))
    np.testing.assert_allclose(Detector(cfg)(wide, conf=0.9).boxes, [[4, 4, 20, 16]], atol=1e-4)
    assert Detector(cfg, fit="stretch")(wide, conf=0.9).boxes[0, 1] != pytest.approx(4)


def test_a_grey_network_takes_colour_images(cfg):
    cfg.write_text(CFG.replace("channels=3", "channels=1"))
    assert len(Detector.from_network(Network.from_cfg(cfg))(picture(), conf=0, iou=1)) == 32


def test_a_stream_and_threads_give_what_calls_give(detector):
    expected = [detector(scene).boxes for scene in SCENES]
    assert len({boxes.tobytes() for boxes in expected}) == len(SCENES)
    np.testing.assert_allclose([found.boxes for found in detector.stream(iter(SCENES))], expected)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose([found.boxes for found in pool.map(detector, SCENES * 5)], expected * 5)


def test_a_stream_takes_a_folder_and_keeps_images_if_asked(detector, tmp_path):
    Image.fromarray(picture()).save(tmp_path / "a.png")
    assert [found.image for found in detector.stream(tmp_path)] == [None]
    np.testing.assert_array_equal(next(detector.stream(tmp_path, keep_images=True)).image, picture())


def test_from_network_takes_a_snapshot_and_leaves_training_alone(cfg):
    network = Network.from_cfg(cfg)
    network.load_weights(cfg.with_suffix(".weights"))
    detector = Detector.from_network(network.train(), names=["r", "g"])
    assert network.training
    for parameter in network.parameters():
        assert parameter.requires_grad
        parameter.data.zero_()
    with torch.autocast("cpu"):
        found = detector(picture())
    assert (found.labels, found.scores[0]) == (["r"], pytest.approx(1 / (1 + np.exp(-4))))


def test_without_names_classes_are_numbers(cfg):
    cfg.with_suffix(".names").unlink()
    assert Detector(cfg).names == ("0", "1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["one"]}, "lists 1 names, but .* has 2 classes"),
        ({"fit": "crop"}, "'stretch' or 'letterbox'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"weights": "missing.weights"}, "missing.weights"),
    ],
)
def test_a_bad_model_argument_is_refused(cfg, options, message):
    with pytest.raises(InputError, match=message):
        Detector(cfg, **options)


@pytest.mark.parametrize("options", [{"conf": 25}, {"iou": float("nan")}, {"max_detections": 0}, {"batch_size": 0}])
def test_a_bad_option_is_refused_before_the_stream_starts(detector, options):
    with pytest.raises(InputError, match=next(iter(options))):
        detector.stream([], **options)


def test_one_array_is_not_streamed_row_by_row(detector):
    with pytest.raises(InputError, match="array of images"):
        detector.stream(picture())


def test_a_network_with_no_head_is_refused(cfg):
    cfg.write_text(CFG.split("[yolo]")[0])
    with pytest.raises(InputError, match="cannot find objects"):
        Detector(cfg)


def test_only_the_runtime_imports_torch():
    code = "import sys; from yolo_engine import Detector; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("classes", [["green"], [1], "green", ["1"], np.array([1])])
def test_classes_are_picked_before_the_cap(detector, classes):
    assert detector(picture(color=YELLOW), max_detections=1).labels == ["red"]
    assert detector(picture(color=YELLOW), max_detections=1, classes=classes).labels == ["green"]


@pytest.mark.parametrize(("wrong", "advice"), [("Gren", "did you mean 'green'"), (2, "0 to 1"), (-1, "0 to 1")])
def test_an_unknown_class_is_refused(detector, wrong, advice):
    with pytest.raises(InputError, match=advice):
        detector(picture(), classes=[wrong])


@pytest.mark.parametrize("options", [{"runtime": "onnx"}, {"runtime": "torch", "int8": "a.json"}])
def test_a_runtime_that_cannot_serve_is_refused(cfg, options):
    with pytest.raises(InputError, match="native"):
        Detector(cfg, **options)


@pytest.mark.parametrize(("cores", "run_bytes", "lanes"), [(1, 4, 1), (16, 4, 16), (16, 20 << 20, 4), (16, 1 << 30, 1)])
def test_a_stream_has_as_many_lanes_as_cores_and_memory_allow(cfg, monkeypatch, cores, run_bytes, lanes):
    detector = Detector(cfg, runtime="native")
    monkeypatch.setattr("yolo_engine.runtimes.native.runtime.cores", lambda: cores)
    with monkeypatch.context() as patch:
        patch.setattr(detector._runtime.model.program(1), "workspace_floats", run_bytes // 4)
        assert detector._runtime.for_streams().lanes == lanes
    errors, sources = [], iter([*SCENES[:5], "missing.jpg", *SCENES[5:]])
    results = detector.stream(sources, on_error=lambda source, _: errors.append(source))
    assert [(found.width, len(errors)) for found in results] == [(s.shape[1], n > 4) for n, s in enumerate(SCENES)]


def test_a_source_that_fails_loses_none_of_what_it_gave(detector):
    def camera():
        yield from SCENES
        raise ConnectionError

    widths = []
    with pytest.raises(ConnectionError):
        for found in detector.stream(camera()):
            widths.append(found.width)
    assert widths == [scene.shape[1] for scene in SCENES]


def test_batches_of_one_are_answered_before_the_next_is_asked_for(detector):
    given = []
    stream = detector.stream((given.append(scene) or scene for scene in SCENES), batch_size=1)
    assert [len(given) for _ in stream] == list(range(1, len(SCENES) + 1))


def test_names_by_id_and_one_number_for_the_size(cfg):
    detector = Detector(cfg, names={1: "b", 0: "a"}, size=np.int64(64), device="cpu")
    assert (detector.names, detector.architecture.input) == (("a", "b"), (3, 64, 64))


@pytest.mark.parametrize("tiled", [False, True])
def test_an_excluded_class_suppresses_nothing(detector, tiled):
    detector = TiledDetector(detector, 24) if tiled else detector
    scene = picture(0, 0, YELLOW)
    alone = detector(scene, classes="green")
    assert len(alone) and detector(scene, classes="green", agnostic=True).records() == alone.records()
    assert set(detector(scene, classes=["red", "green"], agnostic=True).labels) == {"red"}


def test_a_call_can_keep_its_image_as_the_error_of_draw_advises(detector):
    with pytest.raises(InputError, match="keep_images=True"):
        detector(scene := picture()).draw()
    found = detector(scene, keep_images=True)
    scene[:] = 0
    assert found.draw().size == (32, 32) and found.image.any()


def test_a_wrong_keyword_is_reported_in_the_callers_terms(detector):
    with pytest.raises(TypeError, match=r"Detector.stream.*'max_detection'"):
        detector.stream([], max_detection=1)


@pytest.mark.parametrize(("kind", "count"), [("default", 1), ("diounms", 2)])
def test_tiling_honours_the_cfgs_kind_of_nms(cfg, kind, count):
    cfg.write_text(f"{CFG}nms_kind={kind}\n")
    scene = picture(1, 1) | picture(2, 1)  # boxes with an IoU of 1/3, whose centres lie apart
    detector = Detector(cfg)
    assert len(detector(scene, iou=0.3)) == count
    tiled = TiledDetector(detector, 32)(np.pad(scene, ((0, 0), (0, 1), (0, 0))), conf=0.97, iou=0.3)
    assert len(tiled) == count
