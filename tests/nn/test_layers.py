"""What Debian's Darknet cannot run, against the formulas written out. test_recorded.py has the rest."""

import math
from itertools import product

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from tests.darknet.samples import describe
from tests.nn.record import LAYERS
from yolo_engine import Network
from yolo_engine.darknet.layers import base as spec
from yolo_engine.nn.activations import ACTIVATIONS

FORMULAS = {
    "swish": lambda x: x / (1 + math.exp(-x)),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "relu6": lambda x: min(max(x, 0), 6),
    "hard_mish": lambda x: x if x > 0 else x * x / 2 + x if x > -2 else 0,
    "gelu": lambda x: x / 2 * (1 + math.tanh(0.797885 * x + 0.035677 * x**3)),
    "revleaky": lambda x: x if x > 0 else 0.1 * x,
}
SHARES = {  # of the channels -1, 0 and 2, before they are divided by their sum
    "normalize_channels": [0, 0, 2],
    "normalize_channels_softmax": [math.exp(-1), 1, math.exp(2)],
    "normalize_channels_softmax_maxval": [math.exp(-3), math.exp(-2), 1],
}


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 4, 7, 6)


def run(layers, x):
    network = Network(describe(layers, *x.shape[1:])).eval()
    return network(x)[0], network.layers


def windows(x, size, stride, padding, reduce):
    """Reduce each window's cells that lie inside the image."""
    rows, columns = (
        [slice(max(start - padding // 2, 0), start - padding // 2 + size) for start in range(0, end, step)]
        for end, step in zip((side + padding - size + 1 for side in x.shape[2:]), stride, strict=True)
    )
    cells = [reduce(x[:, :, row, column], (2, 3)) for row, column in product(rows, columns)]
    return torch.stack(cells, 2).unflatten(2, (len(rows), len(columns)))


def test_every_activation_is_built_and_tested():
    assert set(ACTIVATIONS) == set(spec.ACTIVATIONS) <= {*FORMULAS, *SHARES, *LAYERS}


@pytest.mark.parametrize("name", FORMULAS)
def test_activations(name):
    values = [-90, -21, -3, -2, -1.5, -0.1, 0, 0.4, 5.9, 7, 21, 90]
    assert ACTIVATIONS[name](torch.tensor(values)).tolist() == pytest.approx(
        list(map(FORMULAS[name], values)), abs=1e-5
    )


@pytest.mark.parametrize("name", SHARES)
def test_activations_across_channels(name):
    expected = [share / (sum(SHARES[name]) + 1e-4) for share in SHARES[name]]
    assert ACTIVATIONS[name](torch.tensor([[-1.0, 0, 2]]))[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_have_true_gradients_and_leave_other_layers_outputs_alone(name, x):
    network = Network(describe(f"[activation] activation={name} [shortcut] from=0 activation={name}", 4, 2, 2))
    corner = x[:1, :, :2, :2].double()
    before = corner.clone()
    network(corner)
    assert torch.equal(corner, before)
    assert torch.autograd.gradcheck(network, corner.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("section", ["maxpool", "local_avgpool"])
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_pools_in_inference_and_training(section, size, x):
    reduce = torch.amax if section == "maxpool" else torch.mean
    for stride, padding, grad in product([(1, 1), (2, 2), (3, 2)], range(2 * size - 1), (False, True)):
        layer = f"[{section}] size={size} stride_y={stride[0]} stride_x={stride[1]} padding={padding}"
        assert_close(run(layer, x.clone().requires_grad_(grad))[0], windows(x, size, stride, padding, reduce))


def test_a_depth_pool_takes_every_nth_channel(x):
    assert_close(run("[maxpool] maxpool_depth=1 out_channels=2", x)[0], torch.maximum(x[:, :2], x[:, 2:]))


@pytest.mark.parametrize(("kind", "taps", "padding"), [(1, [0.25, 0.5, 0.25], 1), (2, [0.5, 0.5], 0)])
def test_antialiasing_applies_the_stride_after_the_activation(kind, taps, padding, x):
    def blurred(y):
        kernel = torch.outer(torch.tensor(taps), torch.tensor(taps)).expand(4, 1, -1, -1)
        return F.conv2d(y, kernel, stride=2, padding=padding, groups=4)

    output, (conv,) = run(f"[conv] filters=4 stride=2 activation=relu antialiasing={kind}", x)
    assert_close(output, blurred(F.conv2d(x, conv.weight).relu()))
    assert_close(run(f"[maxpool] stride=2 antialiasing={kind}", x)[0], blurred(windows(x, 2, (1, 1), 1, torch.amax)))


@pytest.mark.parametrize(("size", "padding"), [(3, 1), (3, 0), (2, 1), (5, 1)])
def test_dilation_multiplies_the_padding_and_leaves_the_output_size(size, padding, x):
    output, (conv,) = run(f"[conv] size={size} padding={padding} dilation=3 stride_x=2 activation=linear", x)
    height, width = 7 + 2 * padding - size + 1, (6 + 2 * padding - size) // 2 + 1
    expected = F.conv2d(F.pad(x, (3 * padding, 20) * 2), conv.weight, stride=(1, 2), dilation=3)
    assert_close(output, expected[:, :, :height, :width])


def test_a_deconvolution_spreads_each_input_over_a_window(x):
    output, (layer,) = run("[deconv] filters=2 size=3 stride=2 pad=1 activation=linear", x)
    canvas = torch.zeros(2, 2, 15, 13)
    for row, column in product(range(7), range(6)):
        window = torch.einsum("bc,cfyx->bfyx", x[:, :, row, column], layer.weight)
        canvas[:, :, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3] += window
    assert_close(output, canvas[:, :, 1:-1, 1:-1])


def test_a_shared_convolution_has_its_own_stride_dilation_and_activation(x):
    common = "filters=4 size=3 pad=1 batch_normalize=1"
    output, (owner, _) = run(f"[conv] {common} [conv] {common} share_index=0 stride=2 dilation=2 activation=relu", x)
    assert_close(output, owner.norm(F.conv2d(owner(x), owner.weight, stride=2, padding=2, dilation=2)).relu())


@pytest.mark.parametrize(
    ("section", "order"),
    [
        ("reorg", [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]),
        ("reorg3d", [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]),
    ],
)
def test_the_order_of_each_reorg(section, order):
    assert run(f"[{section}] stride=2", torch.arange(16.0).view(1, 4, 2, 2))[0].flatten().tolist() == order


def test_a_reversed_reorg3d_interleaves_quarters():
    output = run("[reorg3d] stride=2 reverse=1", torch.arange(16.0).view(1, 16, 1, 1))[0]
    assert output.shape == (1, 4, 2, 2)
    assert output.flatten().tolist() == [0, 4, 1, 5, 8, 12, 9, 13, 2, 6, 3, 7, 10, 14, 11, 15]


def test_route_groups_cut_each_input(x):
    output = run("[empty] [logistic] [route] layers=1,0 groups=2 group_id=1", x)[0]
    assert_close(output, torch.cat([x.sigmoid()[:, 2:], x[:, 2:]], 1))


def test_a_shortcut_adds_several_layers(x):
    assert_close(run("[empty] [logistic] [empty] [shortcut] from=0,1", x)[0], x + 2 * x.sigmoid())


@pytest.mark.parametrize("kind", ["per_feature", "per_channel"])
@pytest.mark.parametrize("normalization", ["none", "relu", "softmax"])
def test_weighted_shortcuts(kind, normalization, x):
    cfg = f"[empty] [logistic] [shortcut] from=0 weights_type={kind} weights_normalization={normalization}"
    network = Network(describe(cfg, 4, 7, 6))
    weights = network.layers[2].values.data.normal_().view(2, -1, 1, 1)
    if normalization != "none":
        weights = weights.clamp(min=0.001) if normalization == "relu" else (weights - weights.max(0).values).exp()
        weights = weights / (weights[0] + weights[1] + 1e-4)
    assert_close(network(x)[0], weights[0] * x.sigmoid() + weights[1] * x)


def test_sam_and_scale_channels(x):
    assert_close(run("[empty] [logistic] [sam] from=0 activation=relu", x)[0], (x * x.sigmoid()).relu())
    assert_close(run("[empty] [avgpool] [scale_channels] from=0", x)[0], x * x.mean((2, 3), keepdim=True))
    assert_close(run("[empty] [max] maxpool_depth=1 [scale_channels] from=0 scale_wh=1", x)[0], x * x.amax(1, True))


def test_batchnorm_alone(x):
    network = Network(describe("[batchnorm]", 4, 7, 6)).eval()
    beta, gamma, mean, variance = (array.data.uniform_().view(4, 1, 1) for array in network.layers[0].arrays().values())
    assert_close(network(x)[0], gamma * (x - mean) / (variance + 1e-5).sqrt() + beta)


def test_implicit_gives_its_values_for_each_image(x):
    output, (layer,) = run("[implicit] filters=3 atoms=2 mean=1 std=.1", x)
    assert output.shape == (2, 3, 2, 1) and (output[..., 0] == layer.values).all()
    assert 0.9 <= output.min() < output.max() <= 1.1


def test_dropout_acts_only_in_training_and_in_place(x):
    network = Network(describe("[empty] [dropout] probability=.5 [route] layers=0", 4, 7, 6))
    assert (network(x)[0] / x).unique().tolist() == [0, 2]
    assert torch.equal(network.eval()(x)[0], x)
