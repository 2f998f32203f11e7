from collections import Counter

import numpy as np
import pytest
import torch

from tests.darknet import samples
from tests.inference.networks import DETECTORS, LAYERS, write
from yolo_engine import Detector, InputError, Network
from yolo_engine.runtimes.compiled import building, rewrites
from yolo_engine.runtimes.compiled.graph import in_order

CASES = LAYERS | DETECTORS


@pytest.mark.parametrize("name", CASES)
def test_ncnn_gives_what_torch_gives(name, tmp_path):
    architecture, weights = write(CASES[name], tmp_path)
    model, image = building.load_model(architecture, weights, None, 1), samples.image(architecture) * 2 - 1
    with torch.no_grad():
        expected = Network(architecture, weights).eval()(torch.from_numpy(image))
    for threads in (1, 2):
        before = image.copy()
        for ours, theirs in zip(model.run(image[0], threads), expected, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=2e-5, rtol=1e-4)  # float16 would be 1e-3 off
        assert np.array_equal(image, before)


def nodes_of(layers, folder):
    return in_order(building.traced_graph(*write(layers, folder))[0])


def test_activations_and_padding_take_no_layers_of_their_own(tmp_path):
    nodes = nodes_of(("[conv] activation=leaky [conv] activation=mish [max] size=2 stride=1",), tmp_path)
    assert [node.kind for node in nodes] == ["Input", "Convolution", "Convolution", "Pooling"]


def test_spp_becomes_three_pools_of_rows_and_of_columns(tmp_path):
    pools = [node.settings for node in nodes_of(LAYERS["spp"], tmp_path) if node.kind == "Pooling"]
    assert Counter((pool[1], pool[11]) for pool in pools) == {(5, 1): 3, (1, 5): 3}


def test_winograd_keeps_within_twice_the_weights_and_the_spare(tmp_path, monkeypatch):
    layers = ("[conv] filters=32 size=3 pad=1 " * 4, 32, 24, 24)
    kernels = 4 * 4 * 32 * 32 * 9
    assert rewrites.prepared_bytes(nodes_of(layers, tmp_path)) == 4 * kernels
    monkeypatch.setattr(rewrites, "SPARE_BYTES", 0)
    assert rewrites.prepared_bytes(nodes_of(layers, tmp_path)) <= 2 * kernels


def test_a_translation_that_goes_wrong_is_caught_and_torch_runs_instead(tmp_path, monkeypatch, caplog):
    def spoil(outputs):
        outputs[0].arrays[0] = outputs[0].arrays[0] + 1

    monkeypatch.setattr(building, "rewrite", spoil)
    architecture, weights = write(DETECTORS["v3"], tmp_path, seed=5)
    assert Detector(architecture.path, weights, device="cpu").runtime == "torch"
    assert "differ from torch's" in caplog.text
    with pytest.raises(InputError, match="ncnn cannot run"):
        Detector(architecture.path, weights, runtime="ncnn")
