"""`nms` and `batched_nms`. Each peer gets its input ready-made, in the form that it is fastest with."""

import cv2
import numpy as np
import pytest
import torch
import torchvision

from benchmarks.peers import if_installed
from benchmarks.scenes import clustered, rotating, thin
from yolo_engine import ops

lsnms, powerboxes = if_installed("lsnms"), if_installed("powerboxes")
ABSENT = {*(() if lsnms else ["lsnms"]), *(() if powerboxes else ["powerboxes", "powerboxes_rtree"])}
IOU = 0.45
SIZES = [98, 1_000, 10_000, 100_000]


def tensors(scene):
    return tuple(map(torch.from_numpy, scene))


def rectangles(scene):
    return np.hstack([scene.boxes[:, :2], scene.boxes[:, 2:] - scene.boxes[:, :2]]).astype(float), *scene[1:]


def shifted(boxes, classes):
    """powerboxes has no classes, so its users move each class to a place of its own."""
    return boxes + (classes * (float(boxes.max()) + 1))[:, None]


def doubles(scene):
    return scene.boxes, scene.scores.astype(float), scene.classes


PLAIN = {
    "ours": (tuple, lambda b, s, _: ops.nms(b, s, IOU)),
    "torchvision": (tensors, lambda b, s, _: torchvision.ops.nms(b, s, IOU)),
    "opencv": (rectangles, lambda b, s, _: cv2.dnn.NMSBoxes(b, s, 0, IOU)),
    "powerboxes": (doubles, lambda b, s, _: powerboxes.nms(b, s, IOU, 0)),
    "powerboxes_rtree": (doubles, lambda b, s, _: powerboxes.rtree_nms(b, s, IOU, 0)),
    "lsnms": (tuple, lambda b, s, _: lsnms.nms(b, s, IOU)),
}
PER_CLASS = {
    "ours": (tuple, lambda b, s, c: ops.batched_nms(b, s, c, IOU)),
    "torchvision": (tensors, lambda b, s, c: torchvision.ops.batched_nms(b, s, c, IOU)),
    "opencv": (rectangles, lambda b, s, c: cv2.dnn.NMSBoxesBatched(b, s, c, 0, IOU)),
    "powerboxes": (doubles, lambda b, s, c: powerboxes.nms(shifted(b, c), s, IOU, 0)),
    "powerboxes_rtree": (doubles, lambda b, s, c: powerboxes.rtree_nms(shifted(b, c), s, IOU, 0)),
    "lsnms": (tuple, lambda b, s, c: lsnms.nms(b, s, IOU, class_ids=c)),
}


def run(race, title, contenders, make, count, too_slow):
    scenes = [make(count, seed) for seed in range(min(max(100_000 // count, 3), 200))]
    expected = set(contenders["ours"][1](*scenes[0]).tolist())
    ready = {}
    for name, (prepare, function) in contenders.items():
        if name not in ABSENT and (count < 100_000 or name not in too_slow):
            kept = set(function(*prepare(scenes[0])).tolist())
            assert len(kept ^ expected) <= count / 2000, name  # peers round differently next to the threshold
            ready[name] = rotating(function, map(prepare, scenes))
    race(f"{title}, {count:,} {make.__name__}", **ready)


@pytest.mark.parametrize("make", [clustered, thin])
@pytest.mark.parametrize("count", SIZES)
def test_nms(race, count, make):
    """The quadratic peers take seconds at 100,000 boxes, far behind the trees, and are left out there."""
    run(race, "nms", PLAIN, make, count, too_slow={"torchvision", "opencv", "powerboxes"})


@pytest.mark.parametrize("make", [clustered, thin])
@pytest.mark.parametrize("count", SIZES)
def test_batched_nms(race, count, make):
    run(race, "batched_nms", PER_CLASS, make, count, too_slow={"opencv", "powerboxes"})


@pytest.mark.parametrize("count", [98, 1_000])
def test_nms_on_tensors(race, count):
    scenes = [tensors(clustered(count, seed)) for seed in range(100)]
    ours, theirs = PLAIN["ours"][1], PLAIN["torchvision"][1]
    assert torch.equal(ours(*scenes[0]), theirs(*scenes[0]))
    race(f"nms on tensors, {count:,} clustered", ours=rotating(ours, scenes), torchvision=rotating(theirs, scenes))


@pytest.mark.parametrize("count", [400_000, 1_000_000])
def test_nms_growth(race, count):
    race(f"nms, {count:,} thin", ours=rotating(PLAIN["ours"][1], [thin(count, seed) for seed in range(2)]))
