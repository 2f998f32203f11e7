"""Small cfgs, written on one line, and weights for them."""

import struct

import numpy as np

from yolo_engine.darknet import Architecture

DETECTOR = """[net]
width=32
height=32
channels=3

[convolutional]
batch_normalize=1
filters=4
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=14
size=1
activation=linear

[yolo]
mask=0,1
anchors=4,6, 10,8, 20,20
num=3
classes=2
"""


def text(layers, channels=4, height=8, width=8):
    """A cfg from sections and options between spaces. The first layer is on line 5."""
    return "\n".join(f"[net] width={width} height={height} channels={channels} {layers}".split()) + "\n"


def describe(layers, *shape):
    return Architecture.from_text(text(layers, *shape), "t.cfg")


def header(major=0, minor=2, seen=0, size=20):
    return struct.pack("<iiiQ" if size == 20 else "<iiiI", major, minor, 0, seen)


def payload(architecture, seed=0):
    """Values that keep every layer's output near 1, the same under any release of NumPy."""
    random, parts = np.random.RandomState(seed), [np.empty(0)]
    for layer in architecture.layers:
        for name, shape in layer.arrays.items():
            reach = (6 / layer.fan_in) ** 0.5 if name == "kernel" else 0.5
            parts.append(random.uniform(-reach, reach, shape).ravel() + (name in ("scale", "variance")))
    return np.concatenate(parts).astype("<f4").tobytes()


def write_weights(architecture, path, seed=0):
    path.write_bytes(header() + payload(architecture, seed))
    return path


def image(architecture, batch=1):
    return np.random.RandomState(1).uniform(0, 1, (batch, *architecture.input)).astype(np.float32)
