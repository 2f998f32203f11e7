import pytest
import torch
from torch.testing import assert_close

from tests.darknet.samples import describe, image, write_weights
from tests.nn.record import DETECTORS
from yolo_engine import InputError, Network
from yolo_engine.darknet import BUNDLED

NORMALISED = describe(
    "[conv] filters=4 size=3 pad=1 batch_normalize=1 [conv] filters=4 size=3 share_index=0 batch_normalize=1 "
    "[deconv] filters=3 size=2 batch_normalize=1 [batchnorm] [connected] output=5 batch_normalize=1"
)
IMAGES = torch.from_numpy(image(NORMALISED, 3))


@pytest.fixture
def network(tmp_path):
    return Network(NORMALISED, write_weights(NORMALISED, tmp_path / "t.weights")).eval()


def test_it_returns_each_heads_input_at_any_size_that_fits():
    outputs = Network(describe(*DETECTORS["v3"]))(torch.rand(2, 3, 64, 16))
    assert isinstance(outputs, tuple) and [output.shape for output in outputs] == [(2, 14, 4, 1), (2, 14, 8, 2)]


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 3, 40, 40), "use 32 x 32 or 48 x 48"), ((3, 32, 48), r"takes \[batch, 3, "), ((1, 32, 48, 3), "not .1, 32")],
)
def test_an_input_that_does_not_fit_is_refused_before_running(shape, message):
    with pytest.raises(InputError, match=message):
        Network(describe(*DETECTORS["v3"]))(torch.zeros(shape))


def test_a_size_that_makes_a_shortcut_uneven_needs_a_network_built_for_it():
    architecture, images = describe("[empty] [max] stride=2 [upsample] [shortcut] from=0"), torch.ones(1, 4, 7, 7)
    with pytest.raises(InputError, match=r"t\.cfg:9: \[shortcut\] .* size=\(7, 7\)"):
        Network(architecture)(images)
    assert Network(architecture.resized(7, 7))(images)[0][0, 0, 0].tolist() == [2] * 7 + [1]
    assert architecture.same_network(architecture.resized(7, 7))


def test_parameters_are_those_that_the_architecture_counts(network):
    assert sum(array.numel() for array in network.parameters()) == sum(spec.parameters for spec in NORMALISED.layers)
    assert [p.shape for name, p in network.named_parameters() if p.ndim > 1 and "weight" in name] == [
        (4, 4, 3, 3),
        (4, 3, 2, 2),
        (5, 147),
    ]


@pytest.mark.parametrize("name", DETECTORS)
def test_every_parameter_of_a_new_network_gets_a_gradient(name):
    torch.manual_seed(0)
    network = Network(describe(*DETECTORS[name]))
    sum(output.square().sum() for output in network(torch.from_numpy(image(network.architecture, 2)))).backward()
    assert all(array.grad.isfinite().all() and array.grad.any() for array in network.parameters())


def test_a_fused_copy_gives_the_same_answers_and_leaves_the_original(network):
    before, fused = network(IMAGES), network.fused()
    assert_close(fused(IMAGES), before)
    assert_close(network(IMAGES), before, rtol=0, atol=0)
    assert sum(isinstance(module, torch.nn.BatchNorm2d) for module in fused.modules()) == 1  # the [batchnorm]
    assert not any(array.requires_grad for array in fused.parameters())


def test_fusing_twice_changes_nothing(network):
    once = network.fuse()(IMAGES)
    assert_close(network.fuse()(IMAGES), once, rtol=0, atol=0)


def test_fusing_a_layer_too_large_for_one_piece(tmp_path):
    architecture = describe("[conv] filters=300 size=8 batch_normalize=1 activation=linear")
    network = Network(architecture, write_weights(architecture, tmp_path / "t.weights")).eval()
    assert_close(network.fused()(IMAGES), network(IMAGES))


@pytest.mark.parametrize("method", ["load_weights", "save_weights"])
def test_a_fused_network_neither_loads_nor_saves(method, network, tmp_path):
    with pytest.raises(InputError, match="before fusing"):
        getattr(network.fuse(), method)(tmp_path / "t.weights")


def test_frozen_layers_keep_their_statistics_and_follow_what_is_loaded(network, tmp_path):
    frozen = Network(NORMALISED)
    for layer in frozen.layers:
        layer.freeze()
    frozen.load_weights(tmp_path / "t.weights")
    assert_close(frozen.train()(IMAGES), network(IMAGES))
    frozen.save_weights(tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes() == (tmp_path / "t.weights").read_bytes()
    other = Network(NORMALISED).eval()
    frozen.load_state_dict(other.state_dict())
    assert_close(frozen(IMAGES), other(IMAGES))


def test_a_models_name_gives_the_trained_model_or_says_that_it_is_random(caplog):
    trained = Network.from_cfg("yolov2-nano", BUNDLED / "weights/yolov2-nano.weights").layers[0].weight
    assert torch.equal(Network.from_cfg("yolov2-nano").layers[0].weight, trained)
    assert not torch.equal(Network.from_cfg("cfg/yolov2-nano.cfg").layers[0].weight, trained) and not caplog.text
    Network.from_cfg("yolov4-tiny")
    assert "this network is random" in caplog.text
