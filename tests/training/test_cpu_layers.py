"""The CPU's training kernels against torch in double precision, for each instruction set."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from yolo_engine.darknet import Architecture
from yolo_engine.nn import Network
from yolo_engine.ops import backend
from yolo_engine.training import cpu_layers


@pytest.fixture(scope="module", params=backend.available()[:-1], autouse=True)
def instruction_set(request):
    """Every method is tried with every set, also where training would leave the job to torch."""
    before = backend.cpu_kernels()
    backend.select(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "cpu_kernels", lambda: "avx2")
        patch.setattr(cpu_layers, "LEAST_WINOGRAD_PIXELS", 0)
        yield
    backend.select(before)


def build(layers, channels, height, width):
    torch.manual_seed(0)
    text = f"[net] width={width} height={height} channels={channels} {layers}"
    return Network(Architecture.from_text("\n".join(text.split())))


def compare(layers, shape, threads=1, frozen=False, layout=torch.channels_last, offset=0.3):
    ours = build(layers, *shape[1:])
    with torch.no_grad():
        for parameter in ours.parameters():
            parameter.normal_(0.1, 0.5)
    ours.requires_grad_(not frozen)
    theirs = copy.deepcopy(ours).double()
    cpu_layers.use_cpu_kernels(ours.to(memory_format=layout))
    # Some channels of a wider tensor, on the way in and on the way back.
    x = (torch.randn(shape[0], shape[1] + 3, *shape[2:]) + offset).contiguous(memory_format=layout)[:, 1:-2]
    upstream = (
        torch.randn(shape[0], *ours.architecture.layers[-1].shape).repeat(1, 2, 1, 1).contiguous(memory_format=layout)
    )
    results = []
    torch.set_num_threads(threads)
    for network, dtype in ((ours, torch.float32), (theirs, torch.float64)):
        image = x.to(dtype).detach().requires_grad_()
        (y,) = network(image)
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(y, [image, *learning], upstream.to(dtype).chunk(2, 1)[1])
        results.append([y, *gradients, *(buffer for buffer in network.buffers() if buffer.ndim)])
    torch.set_num_threads(1)
    for found, expected in zip(*results, strict=True):  # Winograd loses about one digit more than a plain sum
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=5e-5 * max(expected.abs().max().item(), 1))


sides, images, channels = st.integers(1, 14), st.integers(1, 3), st.integers(1, 70)


@given(shape=st.tuples(images, channels, sides, sides), filters=channels, frozen=st.booleans())
@example(shape=(2, 150, 21, 21), filters=135, frozen=False)
def test_pointwise(shape, filters, frozen):
    compare(f"[conv] filters={filters} activation=linear", shape, 2, frozen)


@given(
    shape=st.tuples(images, channels, sides, sides),
    size=st.sampled_from([3, 5]),
    stride=st.integers(1, 2),
    frozen=st.booleans(),
)
@example(shape=(2, 24, 21, 22), size=5, stride=2, frozen=False)
def test_depthwise(shape, size, stride, frozen):
    window = f"size={size} stride={stride} pad=1"
    compare(f"[conv] filters={shape[1]} groups={shape[1]} {window} activation=linear", shape, 2, frozen)


@given(
    shape=st.tuples(images, st.sampled_from([16, 48]), sides, sides),
    filters=st.sampled_from([16, 80]),
    frozen=st.booleans(),
)
@example(shape=(3, 144, 45, 47), filters=16, frozen=False)  # two batches of tiles, which part inside an image
def test_winograd(shape, filters, frozen):
    compare(f"[conv] filters={filters} size=3 pad=1 activation=linear", shape, 2, frozen)


@given(
    shape=st.tuples(st.just(3), st.just(5), st.integers(3, 9), st.integers(3, 9)),
    filters=channels,
    activation=st.sampled_from([*cpu_layers.SLOPES, "mish", "logistic"]),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
@example(shape=(3, 5, 90, 90), filters=3, activation="linear", layout=torch.channels_last)
def test_batch_norm_with_its_activation(shape, filters, activation, layout):
    compare(f"[conv] filters={filters} batch_normalize=1 activation={activation}", shape, 2, layout=layout)


def test_batch_norm_of_values_far_from_zero():
    compare("[conv] filters=4 batch_normalize=1 activation=linear", (4, 2, 40, 40), frozen=True, offset=30)


def test_other_convolutions_and_shared_weights_are_as_before():
    first = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky"
    others = (
        "[conv] filters=16 size=3 stride=2 pad=1 groups=2 [conv] filters=16 size=3 batch_normalize=1 antialiasing=1"
    )
    compare(f"{first} {first} share_index=0 {others}", (2, 16, 12, 12))


def test_dropout_drops_its_share_independently_and_its_gradient_follows():
    network, x = build("[dropout] probability=.2", 7, 101, 101), torch.ones(3, 7, 101, 101, requires_grad=True)
    cpu_layers.use_cpu_kernels(network)
    (y,), (again,) = network(x), network(x)
    dropped = (y == 0).float()
    assert dropped.mean((0, 2, 3)).tolist() == pytest.approx([0.2] * 7, abs=0.01) and y.max() == 1.25
    for other in (again == 0, *(dropped.roll(1, axis) for axis in range(4))):
        assert (dropped * other).mean() == pytest.approx(0.04, abs=0.003)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert network.eval()(x)[0] is x


@pytest.mark.parametrize(
    ("method", "x", "weights", "y"),
    [
        ("pointwise", (1, 2, 2, 4), (3, 1, 1, 5), (1, 2, 2, 3)),
        ("pointwise", (1, 2, 2, 4), (3, 1, 1, 4), (1, 2, 1, 3)),
        ("depthwise", (1, 2, 2, 4), (3, 3, 3, 1), (1, 2, 2, 3)),
        ("winograd", (1, 2, 2, 8), (16, 3, 3, 8), (1, 2, 2, 16)),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(method, x, weights, y):
    x, y = (np.zeros(shape, np.float32).transpose(0, 3, 1, 2) for shape in (x, y))
    with pytest.raises(ValueError, match=r"size|shape|cannot"):
        backend.cpu.convolve(method, x, np.zeros(weights, np.float32), 1, y, 1)
