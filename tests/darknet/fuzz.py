"""Random and damaged cfgs, names and weights. Each must work, or be refused with an `InputError`.

The tests run a few seeds. For a longer search: python -m tests.darknet.fuzz SECONDS [FIRST_SEED]
"""

import logging
import random
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import torch

from tests.darknet import samples
from yolo_engine import InputError, Network, ops
from yolo_engine.darknet import Architecture, cut_weights, read_names
from yolo_engine.darknet.layers.base import ACTIVATIONS
from yolo_engine.darknet.layers.heads import HeadLayer

SMALL, FLAG, BACK = (1, 1, 2, 2, 3, 4), (0, 1), (-1, -1, -2, -3, 0, 1, "-1,-2", "-2,0,-1")
WINDOW = {"size": SMALL, "stride": (1, 1, 2, 3), "padding": (0, 1, 2, 5)}
STRIDES = {"stride_x": SMALL, "stride_y": SMALL}
WEIGHTED = {"activation": ACTIVATIONS, "batch_normalize": FLAG}
KEYS = {
    "conv": {"filters": (1, 4, 8, 16), "pad": FLAG, "groups": (1, 2, 4), "dilation": SMALL, "flipped": FLAG}
    | {"antialiasing": (0, 1, 2), "share_index": (-1, -2), **WINDOW, **STRIDES, **WEIGHTED},
    "deconv": {"filters": SMALL, "pad": FLAG, **WINDOW, **WEIGHTED},
    "connected": {"output": (1, 4, 16), **WEIGHTED},
    "local": {"filters": SMALL, "size": SMALL, "stride": SMALL, "pad": FLAG, "activation": ACTIVATIONS},
    "maxpool": {"antialiasing": (0, 1, 2), "maxpool_depth": (0, 0, 1), "out_channels": SMALL, **WINDOW, **STRIDES},
    "local_avgpool": WINDOW | STRIDES,
    "reorg": {"stride": (1, 2), "reverse": FLAG},
    "reorg3d": {"stride": (1, 2), "reverse": FLAG},
    "upsample": {"stride": (1, 2, 3, -1, -2), "scale": (0, 0.5, -2)},
    "crop": {"crop_width": SMALL, "crop_height": SMALL, "noadjust": FLAG},
    "dropout": {"probability": (0, 0.5, 1)},
    "softmax": {"groups": SMALL, "temperature": (0.5, 2)},
    "activation": {"activation": ACTIVATIONS},
    "implicit": {"filters": SMALL, "atoms": SMALL, "std": (0, 1), "mean": (0, 1)},
    "route": {"layers": BACK, "groups": (1, 2), "group_id": FLAG},
    "shortcut": {"from": BACK, "alpha": (1, 0.5), "beta": (1, -2), "activation": ACTIVATIONS}
    | {"weights_type": ("per_feature", "per_channel"), "weights_normalization": ("relu", "softmax")},
    "sam": {"from": BACK, "activation": ACTIVATIONS},
    "scale_channels": {"from": BACK, "scale_wh": FLAG},
    **{name: {} for name in ("avgpool", "batchnorm", "logistic", "cost", "empty")},
}
HEADS = (
    "[conv] filters=14 activation=linear [yolo] num=2 classes=2 anchors=1,2,3,4 mask=1,0 scale_x_y=1.1 new_coords=0",
    "[conv] filters=10 [Gaussian_yolo] classes=1 anchors=3,4 nms_kind=diounms beta_nms=.6 yolo_point=left_top",
    "[conv] filters=7 [region] classes=2 softmax=1 anchors=1,1 num=1 coords=4",
    "[connected] output=28 [detection] side=2 classes=2 num=1 sqrt=1",
    "",
)
ODD = (
    "0",
    "-1",
    "33",
    "1024",
    "1025",
    "9" * 18,
    "9" * 5000,
    "1e38",
    "-3e38",
    "1e39",
    "1e-50",
    "nan",
    "",
    ",",
    "1,",
    "é",
)


def random_cfg(rng):
    """Sections are drawn until each fits the ones before it, so that most networks run."""
    shape, layers = (rng.choice((1, 3, 4, 16)), rng.randint(1, 12), rng.randint(1, 12)), "[empty]"
    for name in rng.choices([*KEYS, "conv", "conv", "maxpool", "shortcut"], k=rng.randint(1, 8)):
        keys = [key for key in KEYS[name] if key in ("layers", "from") or rng.random() < 0.5]
        longer = " ".join([layers, f"[{name}]", *(f"{key}={rng.choice(KEYS[name][key])}" for key in keys)])
        try:
            samples.describe(longer, *shape)
        except InputError:
            continue
        layers = longer
    return samples.text(f"{layers} {rng.choice(HEADS)}", *shape)


def damage(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data) if rng.random() < 0.7 else min(20, len(data)))
        end = at + rng.choice((0, 1, 1, 4, 20, len(data)))
        data[at:end] = rng.choice((b"", rng.randbytes(end - at), rng.randbytes(1), data[:at], b"\r", b"[", b"=", b"#"))
    return bytes(data)


def small(architecture):
    return sum(layer.floats + layer.shape.size + layer.scratch + layer.flops for layer in architecture.layers) < 3e6


def run(architecture, folder):
    """Shapes are as inferred, weights survive a round trip, and the results decode."""
    weights = samples.write_weights(architecture, folder / "in.weights")
    network, images = Network(architecture, weights), torch.from_numpy(samples.image(architecture, 2))
    network.save_weights(folder / "out.weights")
    assert (folder / "out.weights").read_bytes() == weights.read_bytes()
    shapes, fused = [], network.fused()
    for layer in fused.layers:
        layer.register_forward_hook(lambda _, __, output: shapes.append(output.shape[1:]))
    outputs = fused(images)
    assert shapes == [layer.shape for layer in architecture.layers]
    if any(isinstance(layer, HeadLayer) for layer in architecture.layers):
        size = architecture.input.width, architecture.input.height
        found = ops.postprocess(outputs, architecture.heads, size, diou_beta=architecture.diou_beta)
        assert found.image(0)[0].isfinite().all()
    sum(output.sum() for output in Network(architecture)(images.requires_grad_())).backward()
    return fused


def networks(rng, folder):
    architecture = Architecture.from_text(random_cfg(rng))
    if small(architecture):
        network = run(architecture, folder)
        network(torch.zeros(1, architecture.input.channels, rng.randint(1, 12), rng.randint(1, 12)))


def cfgs(rng, folder):
    lines = random_cfg(rng).split("\n")
    for at in rng.sample(range(len(lines)), rng.randint(0, 2)):
        lines[at] = rng.choice((rng.choice(lines), *[f"{lines[at].partition('=')[0]}={rng.choice(ODD)}"] * 3))
    data = "\n".join(lines).encode()
    (folder / "t.cfg").write_bytes(damage(rng, data) if rng.random() < 0.3 else data)
    architecture = Architecture.from_cfg(folder / "t.cfg")
    if small(architecture):
        run(architecture, folder)


def weights(rng, folder):
    architecture = Architecture.from_text(random_cfg(rng))
    if small(architecture):
        start = samples.header(rng.choice((0, 0, 1001)), rng.choice((1, 2, 1000)), 7, rng.choice((16, 20)))
        path, network = folder / "t.weights", Network(architecture)
        path.write_bytes(damage(rng, start + samples.payload(architecture)))
        cut_weights(architecture, path, folder / "cut.weights", rng.randint(1, len(architecture.layers)))
        network.load_weights(path, partial=True)
        network.load_weights(path)
        network.save_weights(folder / "out.weights")
        assert (folder / "out.weights").read_bytes() == path.read_bytes()


def names(rng, folder):
    (folder / "t.names").write_bytes(damage(rng, "\ufeffcat\r\ntraffic light\n\n猫\n".encode()))
    assert all(name and name == name.strip() and "\n" not in name for name in read_names(folder / "t.names"))


TARGETS = (networks, cfgs, weights, names)


def attempt(target, seed, folder):
    """Whether the seed's input was accepted."""
    try:
        target(random.Random(seed), folder)
    except InputError:
        return False
    return True


if __name__ == "__main__":
    logging.disable()
    deadline, tally = time.monotonic() + float(sys.argv[1]), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in count(int(sys.argv[2]) if sys.argv[2:] else 0):
            for target in TARGETS:
                try:
                    tally[target.__name__, "accepted" if attempt(target, seed, Path(scratch)) else "refused"] += 1
                except Exception as error:
                    tally[target.__name__, "FAILED"] += 1
                    print(f"{target.__name__}, seed {seed}: {error!r:.200}", flush=True)
            if time.monotonic() > deadline:
                break
    print(*(f"{name} {verdict}: {n}" for (name, verdict), n in sorted(tally.items())), sep="\n")
    sys.exit(any(verdict == "FAILED" for _, verdict in tally))
