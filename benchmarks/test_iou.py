import numpy as np
import pytest
import torch
import torchvision

from benchmarks.peers import if_installed
from benchmarks.scenes import clustered, rotating
from yolo_engine import ops


@pytest.mark.parametrize("count", [100, 1_000, 4_000])
def test_box_iou(race, count):
    pairs = [(clustered(count, seed).boxes, clustered(count, seed + 100).boxes) for seed in range(8)]
    tensors = [tuple(map(torch.from_numpy, pair)) for pair in pairs]
    expected = ops.box_iou(*pairs[0])
    np.testing.assert_allclose(torchvision.ops.box_iou(*tensors[0]), expected, atol=1e-6)
    peers = {"torchvision": rotating(torchvision.ops.box_iou, tensors)}
    if powerboxes := if_installed("powerboxes"):
        np.testing.assert_allclose(1 - powerboxes.iou_distance(*pairs[0]), expected, atol=1e-5)
        peers["powerboxes"] = rotating(powerboxes.iou_distance, pairs)
        peers["powerboxes_parallel"] = rotating(powerboxes.parallel_iou_distance, pairs)
    race(f"box_iou, {count:,} squared", ours=rotating(ops.box_iou, pairs), **peers)
