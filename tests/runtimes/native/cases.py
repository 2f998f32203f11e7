"""Seeded random networks on odd shapes, and the check that holds the native runtime to the torch modules."""

import functools
import random
from contextlib import ExitStack, suppress
from unittest import mock

import numpy as np

from tests.darknet import samples
from yolo_engine.errors import InputError
from yolo_engine.runtimes.native import algorithms, schedule
from yolo_engine.runtimes.native.model import NativeModel
from yolo_engine.runtimes.native.steps import ACTIVATIONS

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 65, 80)


def activation(draw):
    return f"activation={draw.choice([draw.choice(list(ACTIVATIONS)), 'leaky', 'linear'])}"


def conv(draw, filters=None, window=None):
    if window is None:
        size = draw.choice([1, 1, 2, 3, 3, 4, 5, 7])
        padding = draw.choice(["pad=1", "pad=1", "", f"padding={draw.randint(0, 3)}"])
        stride = draw.choice(["", "", "stride=2", "stride=3", "stride_x=2", "stride_y=2"])
        window = f"size={size} {padding} {stride} dilation={draw.choice([1, 1, 1, 2, 3])}"
    filters = filters or draw.choice(CHANNELS)
    return f"[conv] filters={filters} {window} batch_normalize={draw.randint(0, 1)} {activation(draw)}"


def three(draw, filters=None, strides=(1, 1, 2)):
    return conv(draw, filters, f"size=3 pad=1 stride={draw.choice(strides)}")


def depthwise(draw, channels, strides=(1, 2)):
    usual = f"size={draw.choice([3, 5])} pad=1 stride={draw.choice(strides)}"
    return f"{conv(draw, channels, usual if len(strides) == 1 or draw.random() < 0.7 else None)} groups={channels}"


def pool(draw):
    size = draw.choice([2, 2, 3, 5])
    padding = draw.choice([size - 1, draw.randint(0, 2 * size - 2)])
    return f"[max] size={size} stride={draw.randint(1, 3)} padding={padding}"


def grouped(draw, c):
    groups = draw.choice([2, 3, 8, 20])
    inputs, outputs = groups * draw.choice([1, 3, 4, 16]), groups * draw.choice([2, 5, 8, 32])
    return f"{conv(draw, inputs, '')} {conv(draw, outputs)} groups={groups}"


def inverted_residuals(draw, c):
    def block(strides):
        wide = draw.choice(CHANNELS)
        return f"{conv(draw, wide, '')} {depthwise(draw, wide, strides)} {conv(draw, c, '')}"

    return f"{block([1, 2])} {block([1])} [dropout] [shortcut] from=-5 {block([1, 2])} {pool(draw)}"


def routes(draw, c):
    parts = " ".join(conv(draw, 2 * draw.choice(CHANNELS), draw.choice(["", "size=3 pad=1"])) for _ in range(3))
    joined = ",".join(map(str, draw.choices(range(3), k=draw.randint(1, 4))))
    halves = draw.choice(["", "groups=2 group_id=0", "groups=2 group_id=1"])
    return f"{parts} [route] layers={joined} {halves} {three(draw, strides=[1])} [route] layers=-1,-2,0 {conv(draw)}"


def shortcuts(draw, c):
    between = draw.choice([three(draw), conv(draw, c, ""), "[upsample]"])
    weights = f"weights_type=per_channel weights_normalization={draw.choice(['none', 'relu', 'softmax'])}"
    options = draw.choice(["", "alpha=.5 beta=2", weights, "weights_type=per_layer"])
    return f"{conv(draw, c, '')} {between} [shortcut] from={draw.choice(['0', '0,1'])} {options} {activation(draw)}"


def any_layer(draw, shapes):
    """One layer or a few, which may not fit, after layers of these shapes."""
    c, height, width = shapes[-1]
    anywhere = range(len(shapes))
    alike = [index for index in anywhere if shapes[index][1:] == shapes[-1][1:]]
    filters, other = draw.choice([c, 16, 32, draw.choice(CHANNELS)]), draw.choice(draw.choice([alike, anywhere]))
    options = draw.choice(["", "", activation(draw), "alpha=.5", "weights_type=per_channel"])
    return draw.choice([
        *[conv(draw, filters, ""), three(draw, filters, [1]), depthwise(draw, c, [1])] * 2,
        *[f"[route] layers={','.join(map(str, draw.choices(alike, k=draw.randint(1, 3))))}"] * 4,
        *[f"[shortcut] from={other} {options}"] * 4,
        f"[route] layers={other}",
        f"[route] layers={draw.choice([other, f'{other},-1'])} groups=2 group_id={draw.randint(0, 1)}",
        f"[shortcut] from={other},{draw.choice(anywhere)} {options}",
        f"{conv(draw)} groups={draw.choice([1, 2, c])} antialiasing={draw.choice([0, 0, 1, 2])}",
        depthwise(draw, c),
        pool(draw),
        "[max] size=2 stride=2",
        f"[max] size={draw.choice([1, 3, 5, 9])} stride=1",
        f"[upsample] stride={draw.choice([2, -2])}",
        f"[{draw.choice(['reorg', 'reorg3d'])}] stride={draw.randint(1, 2)}",
        f"[crop] crop_height={draw.randint(1, height)} crop_width={draw.randint(1, width)}",
        f"[logistic] [sam] from={other}",
        f"[avgpool] [scale_channels] from={other}",
        draw.choice(["[avgpool]", "[batchnorm]", "[dropout]", "[softmax]", f"[activation] {activation(draw)}"]),
        draw.choice(["", conv(draw, 16, "")]) + f" [yolo] classes=11 num=1 anchors=4,4 [route] layers={other}",
    ])  # fmt: skip


def graph(draw, *shape):
    """Layers that read any earlier ones, the image and the heads' inputs among them."""
    layers = draw.choice(["[dropout]", three(draw, strides=[1]), conv(draw, 16, "")])
    shapes, count = [samples.describe(layers, *shape).layers[0].shape], draw.randint(3, 16)
    while len(shapes) < count:
        with suppress(InputError):
            longer = f"{layers} {any_layer(draw, shapes)}"
            grown = [layer.shape for layer in samples.describe(longer, *shape).layers]
            if grown[-1].size < 50_000 and grown[-1].channels < 200:
                layers, shapes = longer, grown
    return layers


KINDS = {
    "graph": graph,
    "convolution": lambda draw, c: f"{conv(draw)} {conv(draw)}",
    "three by three": lambda draw, c: f"{three(draw)} {three(draw)} {draw.choice(['', '[max] size=2 stride=2'])}",
    "first layer": lambda draw, c: f"{three(draw)} {draw.choice(['', '[max] size=2 stride=2'])} {conv(draw, None, '')}",
    "residual": lambda draw, c: f"{three(draw, c)} {three(draw, strides=[1])} {three(draw, c, [1])} [shortcut] from=0",
    "depthwise": lambda draw, c: f"{depthwise(draw, c)} {depthwise(draw, c)}",
    "grouped": grouped,
    "inverted residuals": inverted_residuals,
    "routes": routes,
    "shortcuts": shortcuts,
    "pools": lambda draw, c: f"{three(draw)} {pool(draw)} {pool(draw)} [upsample] stride={c % 3 + 1} {pool(draw)}",
    "squeeze": lambda draw, c: (
        f"{depthwise(draw, c)} [avgpool] {conv(draw, None, '')} {conv(draw, c, '')} [scale_channels] from=0 "
        f"{conv(draw)}"
    ),
    "dense": lambda draw, c: (
        f"{three(draw, draw.randint(1, 9), [2])} [local] filters={draw.choice(CHANNELS[:9])} size=3 pad=1 "
        f"stride={draw.randint(1, 2)} {activation(draw)} [connected] output={draw.choice(CHANNELS)} "
        "batch_normalize=1 [softmax]"
    ),
}


@functools.cache
def random_case(kind, seed):
    """The layers, and the input's channels, height and width."""
    draw = random.Random(f"{kind} {seed}")
    while True:
        channels, longest = draw.choice(CHANNELS), draw.choice([1, 3, 9, 20, 45])
        if kind == "graph":
            shape = draw.choice([1, 3, 16, channels]), draw.randint(1, longest), draw.randint(1, 45)
            return graph(draw, *shape), *shape
        if kind == "first layer":
            channels, longest = 3, 70
        case = KINDS[kind](draw, channels), channels, draw.randint(1, longest), draw.randint(1, longest)
        try:
            samples.describe(*case)
        except InputError:
            continue
        return case


def any_plan(seed):
    """While it is entered, the planner chooses at random among the algorithms, block sizes and chains."""
    draw, options, stack = random.Random(seed), algorithms._options, ExitStack()

    def at_random(*arguments):
        for _, step in options(*arguments):
            step.block, step.least_block = draw.choice([(step.block, step.least_block), (draw.randint(1, 30), 1)])
            yield draw.random() - step.int8, step

    for module, name, value in (
        (algorithms, "_options", at_random),
        (algorithms, "STORED_BYTES", draw.choice([0, 1 << 30])),
        (schedule, "RING_FLOATS", draw.choice([0, 5000, 1 << 20])),
        (schedule, "BARRIER_CYCLES", draw.choice([10, 1 << 30])),
    ):
        stack.enter_context(mock.patch.object(module, name, value))
    return stack


def native_outputs(architecture, weights, image, threads, ranges=None):
    """Of a second run in the same memory, which the first has filled with other values."""
    outputs = [layer.index for layer in architecture.head_layers or architecture.layers[-1:]]
    with NativeModel(architecture, weights, outputs, ranges or {}).workspace(threads) as workspace:
        for values in (np.nan, image):
            workspace.input[:] = values
            workspace.run(None)
        return [output.copy() for output in workspace.outputs]


def assert_close(ours, expected, case):
    """Winograd's largest tile magnifies float32's rounding about a hundredfold."""
    for one, other in zip(ours, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-4 * max(1, np.abs(other).max()), err_msg=str(case))
