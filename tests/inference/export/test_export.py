import json
import os

import numpy as np
import onnx
import pytest

from tests.darknet import samples
from tests.inference.networks import DETECTORS, LAYERS, write
from yolo_engine import Detector, InputError
from yolo_engine.inference.export import decoding, export_onnx, onnx_file
from yolo_engine.nn.activations import ACTIVATIONS

onnxruntime = pytest.importorskip("onnxruntime", reason="export needs Python 3.14")


def run(path, images):
    return onnxruntime.InferenceSession(path).run(None, {"images": images})


@pytest.mark.parametrize("name", DETECTORS)
def test_the_nms_form_gives_the_detectors_boxes_for_each_image(name, tmp_path):
    architecture, weights = write(DETECTORS[name], tmp_path)
    export_onnx(architecture.path, tmp_path / "m.onnx", form="nms", conf=0.15, iou=0.2)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    pictures = (samples.image(architecture, 3) * 255).astype(np.uint8)
    detections, rows = run(tmp_path / "m.onnx", pictures / np.float32(255))
    detector, scale = Detector(architecture.path, weights, device="cpu"), np.tile(architecture.input[:0:-1], 2)
    for index, picture in enumerate(pictures):
        found, theirs = detector(picture.transpose(1, 2, 0), 0.15, 0.2, clip=False), detections[:, 0] == index
        assert 0 < len(found) < (rows[index, :, 5:] > 0.15).sum()
        expected = np.column_stack([found.boxes / scale, found.scores, found.class_ids])
        np.testing.assert_allclose(detections[theirs, 1:], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["v7", "v4"])
def test_the_nms_form_can_find_nothing(name, tmp_path):
    architecture, _ = write(DETECTORS[name], tmp_path)
    export_onnx(architecture.path, tmp_path / "m.onnx", form="nms", conf=1, dynamic=False)
    assert run(tmp_path / "m.onnx", samples.image(architecture))[0].shape == (0, 7)


_ODD_LAYERS = (
    "[crop] crop_height=8 crop_width=12 [conv] filters=8 size=3 dilation=2 [batchnorm] [upsample] stride=2 "
    "[conv] filters=4 size=3 pad=1 [shortcut] from=2 alpha=.5 [deconv] filters=8 size=2 stride=2 [local_avgpool] "
    "size=3 stride=1 [max] size=2 stride=1 [max] stride=2 antialiasing=1 [reorg3d] stride=2 [reorg] stride=2 reverse=1 "
    "[max] maxpool_depth=1 out_channels=4 [route] layers=-1 groups=2 [avgpool] [scale_channels] from=-2 [softmax]"
)
_ALL_ACTIVATIONS = " ".join(f"[route] layers=0 [conv] filters=4 activation={name}" for name in ACTIVATIONS)
_JOINED = ",".join(str(2 * n + 2) for n in range(len(ACTIVATIONS)))


@pytest.mark.parametrize(
    "layers",
    [
        _ODD_LAYERS,
        f"[conv] filters=4 activation=linear {_ALL_ACTIVATIONS} [route] layers={_JOINED}",
        LAYERS["implicit"][0],
    ],
    ids=["layers", "activations", "implicit"],
)
def test_a_network_with_no_head_is_exported_raw(layers, tmp_path):
    architecture, _ = write((layers, 4, 10, 14), tmp_path)
    result = export_onnx(architecture.path, tmp_path / "m.onnx")
    assert result["form"] == "raw" and result["difference"] < 1e-5
    assert run(tmp_path / "m.onnx", samples.image(architecture, 5))[0].shape == (5, *architecture.layers[-1].shape)


def test_the_command_stores_names_and_preprocessing_and_no_local_path(cli, tmp_path):
    architecture, _ = write(DETECTORS["v4"], tmp_path)
    (tmp_path / "t.names").write_text('"кот", a\n犬\n')
    status, out, _ = cli("export", architecture.path, "--out", tmp_path / "m.onnx", "--size", "64x32", "--json", "-")
    stored = {pair.key: json.loads(pair.value) for pair in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert status == 0 and stored.items() <= json.loads(out).items()
    assert (stored["form"], stored["names"]) == ("decoded", ['"кот", a', "犬"])
    assert (stored["preprocessing"]["width"], stored["nms"]["diou_beta"]) == (64, pytest.approx(0.6))
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()


def test_an_activation_stays_one_operator(tmp_path):
    export_onnx(write(DETECTORS["v4"], tmp_path)[0].path, tmp_path / "m.onnx", form="raw")
    assert [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node] == ["Conv", "LeakyRelu", "Conv"]


def test_a_file_that_gives_other_answers_is_not_written(tmp_path, monkeypatch):
    forward = decoding.Decoded.forward
    monkeypatch.setattr(decoding.Decoded, "forward", lambda self, images: forward(self, images) * 1.01)
    (tmp_path / "m.onnx").write_bytes(b"\x08\x0aearlier")
    with pytest.raises(InputError, match="differs from ours"):
        export_onnx(write(DETECTORS["v4"], tmp_path)[0].path, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == b"\x08\x0aearlier"


def test_refusals_come_before_any_work(tmp_path, monkeypatch):
    architecture, weights = write(LAYERS["sam"], tmp_path)
    with pytest.raises(InputError, match="also an input"):
        export_onnx(architecture.path, weights)
    (tmp_path / "notes.onnx").write_text("not a model")
    with pytest.raises(InputError, match="would write over"):
        export_onnx(architecture.path, tmp_path / "notes.onnx")
    with pytest.raises(InputError, match="only raw"):
        export_onnx(architecture.path, tmp_path / "m.onnx", form="nms")
    monkeypatch.setattr(onnx_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="more weights than"):
        export_onnx(architecture.path, tmp_path / "m.onnx")


def test_verifying_turns_off_onnx_runtimes_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    export_onnx(write(LAYERS["sam"], tmp_path)[0].path, tmp_path / "m.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
