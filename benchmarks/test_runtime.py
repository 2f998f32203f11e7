"""From arrays to final boxes, beside the bare network in each general runtime. Every time is for one picture."""

from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks.models import NAMES, find_model, photographs
from benchmarks.runtimes import RUNTIMES
from benchmarks.turns import calls, streamed, take_turns
from yolo_engine import Detector, ops
from yolo_engine.inference.export import export_onnx
from yolo_engine.media.images import read_image

# The runtime's constants were not fitted to these networks and sizes.
OTHERS = (
    *(("yolov7-tiny", None), ("yolov3-tiny-prn", None), ("yolo-lite-voc", None), ("enet-coco", None)),
    *(("yolov1-tiny", None), ("yolov2", 416), ("yolov3", 320), ("csresnext50-panet-spp", 352)),
    *(("yolov4-tiny", (640, 352)), ("yolo-fastest-voc", 512)),
)


@pytest.mark.parametrize(("name", "size"), [*((name, None) for name in NAMES), *OTHERS], ids=str)
def test_against_the_general_runtimes(name, size, shared, folder, tmp_path, report):
    model, onnx = find_model(name, shared, folder), tmp_path / "m.onnx"
    detector = Detector(model.cfg, model.weights, device="cpu", size=size)
    files, size = photographs(shared, detector.architecture), detector.architecture.input_size
    conf, images = model.conf(detector, files), [read_image(path) for path in files]
    blobs = [ops.preprocess([image], size) for image in images]
    export_onnx(model.cfg, onnx, model.weights, form="raw", dynamic=False, size=size)
    expected = detector._runtime.forward(blobs[1])

    for title, ours in (
        ("one at a time", calls(lambda image: detector(image, conf))),
        ("streamed", streamed(detector, conf)),
    ):
        peers = {key: open_peer(onnx, title == "streamed") for key, open_peer in RUNTIMES.items() if find_spec(key)}
        peers = {key: peer for key, peer in peers.items() if peer}  # ncnn's converter fails on [reorg]
        for peer in peers.values():
            for theirs, own in zip(peer(blobs[:2]), expected, strict=True):
                np.testing.assert_allclose(theirs.ravel(), own.ravel(), atol=1e-3 * np.abs(own).max())
        times = take_turns(ours=(ours, images), **{key: (peer, blobs) for key, peer in peers.items()})
        report(f"{name} {size[0]} x {size[1]}, {title}", **times)
