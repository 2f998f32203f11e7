"""Small networks of our own making, and what real Darknet computes for them.

To write recorded.json again, install Debian's darknet package and run: python -m tests.nn.record
"""

import ctypes
import json
import tempfile
from ctypes import POINTER, c_float, c_int, c_void_p
from pathlib import Path

from tests.darknet import samples
from yolo_engine.darknet import Architecture

RECORDED = Path(__file__).with_name("recorded.json")
CONF, IOU = 0.2, 0.3


def _conv(filters, size=3, stride=1):
    return f"[convolutional] batch_normalize=1 filters={filters} size={size} stride={stride} pad=1 activation=leaky"


def _last(filters):
    return f"[convolutional] filters={filters} size=1 stride=1 activation=linear"


_POOL = "[maxpool] size=2 stride=2"
_YOLO = "[yolo] classes=2 num=4 anchors=9,12,16,10,20,24,30,18"
DETECTORS = {  # layers, then the input's channels, height and width
    "v1": (
        f"{_conv(8, 7, 2)} {_POOL} {_conv(8)} {_POOL} [local] filters=4 size=3 stride=1 pad=1 activation=leaky "
        "[dropout] probability=.5 [connected] output=32 activation=leaky [connected] output=208 activation=logistic "
        "[detection] classes=3 coords=4 side=4 num=2 sqrt=1",
        *(3, 32, 32),
    ),
    "v2": (
        f"{_conv(8)} {_POOL} {_conv(8)} {_POOL} {_conv(8)} {_POOL} {_conv(16)} [maxpool] size=2 stride=1 "
        f"[route] layers=4 {_conv(4, 1)} [reorg] stride=2 [route] layers=-1,-4 {_conv(16)} {_last(16)} "
        "[region] classes=3 coords=4 num=2 anchors=1.2,1.6,2.5,2 softmax=1",
        *(3, 24, 32),
    ),
    "v3": (
        f"{_conv(8, 3, 2)} {_conv(8, 3, 2)} {_conv(8, 3, 2)} {_conv(4, 1)} {_conv(8)} [shortcut] from=-3 "
        f"{_conv(16, 3, 2)} {_last(14)} {_YOLO} mask=2,3 [route] layers=-3 {_conv(4, 1)} [upsample] stride=2 "
        f"[route] layers=-1,5 {_conv(8)} {_last(14)} {_YOLO} mask=0,1",
        *(3, 32, 48),
    ),
}
_ACTIVATIONS = "linear leaky logistic relu relie ramp elu selu loggy tanh hardtan lhtan plse stair"
_WIDE = f"{_last(4)} [upsample] stride=1 scale=8"  # values on both sides of every activation's bends
LAYERS = {
    "grouped": ("[convolutional] filters=4 size=3 stride=2 padding=2 groups=2", 4, 4, 3),
    "even kernel": ("[convolutional] filters=2 size=2 pad=1 activation=linear", 2, 3, 2),
    "flipped": ("[convolutional] filters=3 size=2 flipped=1 activation=linear", 2, 3, 3),
    "connected": ("[connected] output=5 batch_normalize=1 activation=leaky", 2, 3, 2),
    # Darknet gives [local] no workspace of its own, so it needs a convolution's.
    "local": (f"{_conv(2)} [local] filters=2 size=2 stride=2 activation=linear", 2, 4, 6),
    "maxpool": ("[maxpool] size=3 stride=2", 1, 7, 6),
    "maxpool, padded": ("[maxpool] size=4 stride=3 padding=5", 1, 7, 6),
    "avgpool": ("[avgpool]", 3, 2, 3),
    "reorg": ("[reorg] stride=2", 4, 2, 4),
    "reorg, reversed": ("[reorg] stride=2 reverse=1", 4, 2, 3),
    "upsample": ("[upsample] stride=3 scale=.5", 1, 2, 2),
    "upsample, negative": ("[upsample] stride=-2 scale=.5", 2, 4, 6),
    "crop": ("[crop] crop_height=2 crop_width=3", 2, 5, 6),
    "softmax": ("[connected] output=6 activation=linear [softmax] groups=2 temperature=.5 [cost]", 2, 2, 2),
    "logistic": ("[logistic]", 1, 2, 2),
    "shortcut, more channels": (f"{_last(3)} {_last(2)} [shortcut] from=0 activation=leaky", 2, 2, 3),
    "shortcut, from larger": (f"{_last(2)} {_conv(3, 3, 2)} [shortcut] from=0 alpha=.5 beta=2", 2, 4, 6),
    "shortcut, from smaller": (f"{_last(2)} [upsample] [shortcut] from=0 alpha=.5 beta=2", 2, 2, 2),
    **{name: (f"{_WIDE} [activation] activation={name}", 2, 2, 3) for name in _ACTIVATIONS.split()},
}


class Detection(ctypes.Structure):
    _fields_ = (
        ("box", c_float * 4),
        ("classes", c_int),
        ("prob", POINTER(c_float)),
        ("mask", c_void_p),
        ("objectness", c_float),
        ("sort_class", c_int),
    )


def prepare(case, folder):
    """Write a case's cfg and weights. Returns their paths and its input."""
    cfg = folder / "t.cfg"
    cfg.write_text(samples.text(*case))
    architecture = Architecture.from_cfg(cfg)
    return cfg, samples.write_weights(architecture, folder / "t.weights"), samples.image(architecture)


def record(folder):
    darknet = ctypes.CDLL("/usr/lib/darknet/libdarknet.so")
    darknet.load_network.restype, darknet.network_predict.restype = c_void_p, POINTER(c_float)
    darknet.get_network_boxes.restype = POINTER(Detection)

    def predict(case):
        cfg, weights, image = prepare(case, folder)
        network = c_void_p(darknet.load_network(bytes(cfg), bytes(weights), 0))
        return network, darknet.network_predict(network, image.ctypes), Architecture.from_cfg(cfg)

    def rows(found, classes):
        """(centre x, centre y, width, height, class, score), in pixels."""
        scores = ((one.box, k, one.prob[k]) for one in found for k in range(classes))
        return [[round(value, 5) for value in (*box, k, score)] for box, k, score in scores if score]

    for name, case in DETECTORS.items():
        network, _, architecture = predict(case)
        (_, height, width), count = architecture.input, c_int()
        found = darknet.get_network_boxes(
            network, width, height, c_float(CONF), c_float(0), None, 0, ctypes.byref(count)
        )
        yield f"{name} candidates", rows(found[: count.value], architecture.classes)
        darknet.do_nms_sort(found, count, architecture.classes, c_float(IOU))
        yield f"{name} detections", rows(found[: count.value], architecture.classes)
    for name, case in LAYERS.items():
        _, output, architecture = predict(case)
        yield name, [round(value, 6) for value in output[: architecture.layers[-1].shape.size]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in record(Path(scratch))]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
