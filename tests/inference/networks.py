"""Small networks that between them use every layer, for whatever translates the torch modules."""

from tests.darknet import samples
from tests.nn import record
from yolo_engine.darknet import Architecture
from yolo_engine.nn.activations import ACTIVATIONS

_WIDE = "[conv] filters=16 size=3 pad=1 activation=linear"
_SPP = "[max] size={} stride=1 [route] layers=0 [max] size={} stride=1 [route] layers=0 [max] size={} stride=1"
_WEIGHTED = "[shortcut] from=0 weights_type=per_channel weights_normalization=softmax"
_MORE = {
    "spp": f"{_WIDE} {_SPP.format(5, 9, 13)} [route] layers=-1,-3,-5,0",
    "spp, largest first": f"{_WIDE} {_SPP.format(13, 7, 5)} [route] layers=-1,-3,-5,0",
    "padded pools": f"{_WIDE} [max] size=2 stride=1 [max] size=2 stride=2 [max] size=3 stride_x=2 stride_y=1",
    "pool of one cell": "[avgpool] [maxpool] size=2 stride=2",
    "implicit alone": "[implicit] filters=3",
    "average pool": "[local_avgpool] size=3 stride=2",
    "depth pool": f"{_WIDE} [maxpool] maxpool_depth=1 out_channels=4",
    "antialiasing": f"{_WIDE} stride=2 antialiasing=1 [maxpool] stride=2 antialiasing=2",
    "dilation": f"{_WIDE} dilation=2 [conv] filters=4 size=3 dilation=3 stride_x=2 activation=mish",
    "depthwise": f"{_WIDE} [conv] filters=16 groups=16 size=5 pad=1 batch_normalize=1 activation=swish",
    "deconvolution": "[deconv] filters=3 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky",
    "shared": "[conv] filters=4 size=3 pad=1 [conv] filters=4 size=3 pad=1 share_index=0 stride=2 activation=relu",
    "read twice": f"{_WIDE} [activation] activation=leaky [route] layers=0,1,0",
    "route groups": f"{_WIDE} [logistic] [route] layers=1,0 groups=2 group_id=1",
    "reorg3d": f"{_WIDE} [reorg3d] stride=2 [reorg3d] stride=2 reverse=1",
    "weighted shortcut": f"{_WIDE} [logistic] {_WEIGHTED}",
    "fewer channels": f"{_WIDE} [conv] filters=32 [shortcut] from=0 activation=leaky",
    "sam": f"{_WIDE} [logistic] [sam] from=0",
    "squeeze": f"{_WIDE} [avgpool] [conv] filters=16 [scale_channels] from=0",
    "scale_wh": f"{_WIDE} [max] maxpool_depth=1 [scale_channels] from=0 scale_wh=1",
    "batchnorm": "[batchnorm]",
    "implicit": "[implicit] filters=3 [conv] filters=3",
    "in place on the image": "[activation] activation=leaky [shortcut] from=0",
    **{name: f"{_WIDE} [upsample] stride=1 scale=4 [activation] activation={name}" for name in ACTIVATIONS},
}
LAYERS = record.LAYERS | {name: (layers, 4, 10, 14) for name, layers in _MORE.items()}


def _head(values, head):
    return f"[conv] filters=16 size=3 stride=4 pad=1 activation=leaky [conv] filters={2 * values} {head}", 3, 24, 32


_ANCHORS = "classes=2 num=2 mask=0,1 anchors=9,12,16,10"
DETECTORS = record.DETECTORS | {
    "v4": _head(7, f"activation=linear [yolo] {_ANCHORS} scale_x_y=1.2 nms_kind=diounms beta_nms=0.6"),
    "v7": _head(7, f"activation=logistic [yolo] {_ANCHORS} scale_x_y=2 new_coords=1"),
    "gaussian": _head(11, f"activation=linear [Gaussian_yolo] {_ANCHORS} yolo_point=left_top"),
}


def write(case, folder, seed=0):
    """Write t.cfg and t.weights, and return the architecture and the weights' path."""
    (folder / "t.cfg").write_text(samples.text(*case))
    architecture = Architecture.from_cfg(folder / "t.cfg")
    return architecture, samples.write_weights(architecture, folder / "t.weights", seed)
