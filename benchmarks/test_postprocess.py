"""Pre- and post-processing, on photographs and on what trained models make of them."""

from functools import cache

import cv2
import numpy as np
import pytest
import torch

from benchmarks.peers import TorchPostprocess
from benchmarks.scenes import rotating
from yolo_engine import Network, ops
from yolo_engine.media.images import read_image


@cache
def photographs(shared):
    return [read_image(path) for path in sorted((shared / "data/coco128/images").iterdir())[:32]]


@cache
def head_outputs(shared, model):
    net = Network.from_cfg(shared / f"models/{model}/{model}.cfg")
    net.load_weights(shared / f"models/{model}/{model}.weights")
    size = net.architecture.input.width, net.architecture.input.height
    with torch.no_grad():
        outputs = net.fused()(torch.from_numpy(ops.preprocess(photographs(shared), size, channels_last=True)))
    return outputs, net.architecture.heads, size


@pytest.mark.parametrize("layout", ["arrays", "tensors"])
@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.parametrize("conf", [0.25, 0.001])
@pytest.mark.parametrize("model", ["yolov3-tiny", "yolo-fastest-1.1", "yolo-lite-voc"])
def test_postprocess(race, shared, model, conf, batch, layout):
    """The peer gets planar tensors. We get the same, or channels-last arrays, as the native runtime gives them."""
    outputs, heads, size = head_outputs(shared, model)
    batches = [(parts,) for parts in zip(*(output.contiguous().split(batch) for output in outputs), strict=True)]
    arrays = [([part.contiguous(memory_format=torch.channels_last).numpy() for part in parts],) for (parts,) in batches]
    own = arrays if layout == "arrays" else batches
    peer = TorchPostprocess(heads, size)

    def ours(parts):
        return ops.postprocess(parts, heads, size, conf=conf, iou=0.45)

    def theirs(parts):
        return peer(parts, conf, 0.45)

    found, (_, scores, _, images) = ours(*own[0]), theirs(*batches[0])
    assert abs(found.counts.sum() - len(scores)) <= len(scores) / 500  # the peer shifts boxes by class, and rounds
    torch.testing.assert_close(torch.as_tensor(found.image(0)[1][:20]), scores[images == 0][:20])
    race(f"{model} {conf}, batch {batch} {layout}", ours=rotating(ours, own), torch=rotating(theirs, batches))


def test_preprocess(race, shared):
    """OpenCV's resize lines up pixel centres and Darknet's lines up corners, so the two agree only roughly."""
    images = [([image],) for image in photographs(shared)]

    def ours(batch):
        return ops.preprocess(batch, (416, 416), channels_last=True)

    def opencv(batch):
        return cv2.dnn.blobFromImages(batch, 1 / 255, (416, 416))

    assert np.abs(ours(*images[0]) - opencv(*images[0])).mean() < 0.02
    race("preprocess to 416", ours=rotating(ours, images), opencv=rotating(opencv, images))
