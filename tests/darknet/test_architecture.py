import re
import subprocess
import sys

import pytest

from tests.darknet.samples import DETECTOR, describe
from yolo_engine import InputError
from yolo_engine.darknet import BUNDLED, Architecture, find_cfg
from yolo_engine.ops.types import Head


def refusal(layers, *shape):
    with pytest.raises(InputError) as caught:
        describe(layers, *shape)
    return str(caught.value)


@pytest.mark.parametrize(
    ("layers", "shape", "floats"),  # from 4 x 8 x 8
    [
        ("[conv]", (1, 8, 8), 5),
        ("[conv] filters=6 size=3 stride=2 pad=1 padding=9 batch_normalize=1", (6, 4, 4), 6 * 36 + 24),
        ("[conv] filters=6 size=3 padding=2 groups=2", (6, 10, 10), 6 * 18 + 6),
        ("[conv] size=3 pad=1 dilation=3 stride_x=2", (1, 8, 4), 37),
        ("[conv] stride=2 antialiasing=2", (1, 4, 4), 5),
        ("[conv] filters=4 [conv] filters=4 share_index=-1", (4, 8, 8), 20),
        ("[deconv] filters=2 size=3 stride=2 pad=1", (2, 15, 15), 74),
        ("[connected] output=3 batch_normalize=1", (3, 1, 1), 3 * 256 + 12),
        ("[local] filters=2 size=3 stride=2 pad=1", (2, 4, 4), 32 * 36 + 32),
        ("[batchnorm]", (4, 8, 8), 16),
        ("[implicit] filters=5 atoms=2", (5, 2, 1), 10),
        ("[maxpool] stride=3", (4, 3, 3), 0),
        ("[maxpool] size=2 stride=1", (4, 8, 8), 0),
        ("[maxpool] size=3 stride=2 padding=0", (4, 3, 3), 0),
        ("[maxpool] maxpool_depth=1 out_channels=2", (2, 8, 8), 0),
        ("[avgpool]", (4, 1, 1), 0),
        ("[reorg] stride=2", (16, 4, 4), 0),
        ("[reorg] stride=2 reverse=1", (1, 16, 16), 0),
        ("[upsample]", (4, 16, 16), 0),
        ("[crop] crop_height=3 crop_width=5", (4, 3, 5), 0),
        ("[empty] [conv] filters=2 [route] layers=0,-1 groups=2", (3, 8, 8), 10),
        ("[empty] [empty] [shortcut] from=0 weights_type=per_channel", (4, 8, 8), 8),
        ("[empty] [avgpool] [scale_channels] from=0", (4, 8, 8), 0),
    ],
)
def test_shapes_and_stored_floats(layers, shape, floats):
    architecture = describe(layers)
    assert (architecture.layers[-1].shape, architecture.payload_bytes) == (shape, 4 * floats)


@pytest.mark.parametrize(
    ("layers", "line", "message"),
    [
        ("[convolutionl]", 5, "is not a Darknet section; did you mean 'convolutional'?"),
        ("[gaussian_yolo]", 5, "did you mean 'Gaussian_yolo'?"),
        ("[conv] activation=leeky", 6, "unknown activation 'leeky'; did you mean 'leaky'?"),
        ("[conv] stride=0", 6, "stride must be at least 1, not 0"),
        ("[conv] filters=3 groups=2", 7, "groups=2 must divide its 4 input channels and 3 filters"),
        ("[conv] size=3 dilation=9 padding=4", 8, "padding must be at most 1 with dilation"),
        ("[conv] size=9", 5, "leaves nothing of its 8 x 8 x 4 input"),
        ("[conv] filters=2 [conv] filters=2 share_index=0", 9, "the same kernel shape"),
        ("[local] size=2 pad=1", 7, "needs pad=0, or an odd size"),
        ("[maxpool] size=2 padding=3", 7, "padding must be at most 2"),
        ("[maxpool] maxpool_depth=1 out_channels=3", 6, "out_channels that divide its 4"),
        ("[conv] filters=3 [reorg] stride=2", 8, "a multiple of 4 input channels, not 3"),
        ("[reorg3d] stride=3", 6, "cannot divide 8 x 8 cells by stride=3"),
        ("[upsample] stride=0", 6, "must not be 0"),
        ("[crop] crop_width=9", 6, "cannot cut 9 x 1"),
        ("[softmax] groups=3", 6, "must divide its 256 inputs"),
        ("[route]", 5, "needs a line 'layers=...'"),
        ("[empty] [route] layers=1", 7, "refers to layer 1, which is not before this layer, 1"),
        ("[empty] [route] layers=-2", 7, "refers to layer -1"),
        ("[empty] [route] layers=0 groups=2 group_id=2", 9, "group_id must be at most 1"),
        ("[empty] [max] stride=2 [route] layers=0,1", 9, "layer 0 (8 x 8 x 4) with layer 1 (4 x 4 x 4)"),
        ("[empty] [max] stride_x=2 [shortcut] from=0", 9, "unequal factors"),
        ("[empty] [conv] [sam] from=0", 8, "needs 8 x 8 x 4"),
        ("[conv] filters=6 [yolo] classes=1 anchors=1,1 [conv]", 10, "reads the head at layer 1"),
        (
            "[conv] filters=6 [yolo] classes=1 mask=1 anchors=1,1",
            9,
            "mask asks for anchor 1, but anchors lists only 0 to 0",
        ),
        ("[region] num=2 anchors=1,2", 6, "num asks for anchor 1"),
        ("[yolo] anchors=1,2,3 num=2 mask=0", 6, "pairs of width and height"),
        ("[yolo]", 5, "needs a line 'anchors=...'"),
        ("[Gaussian_yolo]", 5, "needs a line 'anchors=...'"),
        ("[region]", 5, "needs a line 'anchors=...'"),
        ("[yolo] nms_kind=diou", 6, "did you mean 'diounms'?"),
        (
            "[conv] filters=6 [yolo] classes=1 anchors=1,1 [route] layers=0 "
            "[conv] filters=7 [yolo] classes=2 anchors=1,1",
            15,
            "has 2 classes",
        ),
        ("[connected] output=9 [detection] side=1", 6, "has output=9, but the [detection] on line 7 needs 6"),
        ("[max] [region] anchors=1,1", 6, "gets 4 values from the layer before it, but needs 25"),
    ],
)
def test_a_mistake_is_refused_at_its_line(layers, line, message):
    assert re.match(rf"t\.cfg:{line}: .*{re.escape(message)}", refusal(layers))


@pytest.mark.parametrize(
    ("layers", "name"),
    [
        *((f"[{section}]", "recurrent") for section in ("rnn", "gru", "lstm", "crnn", "conv_lstm")),
        *((f"[conv] {key}=1", "XNOR") for key in ("xnor", "binary", "bin_output")),
        ("[contrastive]", "contrastive"),
        ("[yolo] embedding_layer=-2", "contrastive"),
        ("[yolo] tree=data/9k.tree", "class trees"),
        ("[yolo] map=data/coco9k.map", "class trees"),
        ("[softmax] spatial=1", "softmax for each cell"),
        ("[conv] dontload=1", "left out of the weights file"),
        ("[lrn]", "normalisations"),
    ],
)
def test_unsupported_features_are_refused_by_name(layers, name):
    assert re.match(rf"t\.cfg:[56]: .*{name}.* not supported$", refusal(layers))


def test_wrong_filters_before_a_head_name_the_line_to_change():
    assert refusal("[conv] filters=255 [yolo] num=3 classes=4 anchors=1,1,2,2,3,3") == (
        "t.cfg:6: [convolutional] has filters=255, but the [yolo] on line 7 needs 27: "
        "3 anchors x (5 + 4 classes); set filters=27"
    )


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        ("[conv] filters=1000000000000", (), ":5: [convolutional] brings the weights to"),
        ("[connected] output=2000000", (3, 416, 416), "over the limit of 4 GiB"),
        ("[empty]", (3, 16385, 1), "height must be at most 16384"),
        ("[avgpool]", (5, 16384, 16384), "reads 16384 x 16384 x 5 values an image, which take 5.0 GiB"),
        ("[upsample] stride=1024 " * 5000, (), ":7: [upsample] gives"),
        ("[empty] " * 11, (3, 16384, 16384), ":15: [empty] brings the outputs for one image to 33.0 GiB"),
        ("[maxpool] size=1024", (16384, 1, 1), "a working array of 64.0 GiB"),
        ("[conv] size=1024 pad=1 dilation=1024", (1, 1, 1), "a working array"),
        ("[conv] filters=9999 stride=1024 antialiasing=1", (1, 1024, 1024), "a working array"),
        ("[empty] " * 10_001, (), ":10005: [empty] exceeds the limit of 10,000 layers"),
        (
            "[conv] filters=198 [yolo] classes=1 num=33 anchors=" + "1," * 66,
            (),
            ":9: [yolo] predicts 33 boxes in a cell",
        ),
        ("[detection] num=33", (), "num must be at most 32"),
        ("[conv] size=1025", (), "size must be at most 1024"),
    ],
    ids=range(13),
)
def test_limits(layers, shape, message):
    assert message in refusal(layers, *shape)


def test_yolov3_runs_at_640_by_352_but_not_at_500():
    heads = Architecture.from_cfg("yolov3", (640, 352)).head_layers
    assert [layer.shape for layer in heads] == [(255, 11, 20), (255, 22, 40), (255, 44, 80)]
    with pytest.raises(InputError, match=r"500 x 500 does not suit this network: use 480 x 480 or 512 x 512"):
        Architecture.from_text(find_cfg("yolov3").read_text().replace("=608", "=500"))


def test_the_suggested_sizes_come_from_the_graph():
    assert refusal("[empty] [max] stride=3 [upsample] stride=3 [route] layers=0,2", 1, 9, 10).endswith(
        "9 x 9 or 12 x 9"
    )


def test_a_size_may_replace_one_that_does_not_fit():
    text = find_cfg("yolov3-tiny").read_text().replace("=416", "=400")
    assert Architecture.from_text(text, size=(64, 32)).input == (3, 32, 64)


def test_a_connected_layer_ties_the_size():
    with pytest.raises(InputError, match=r"\[connected\] ties the input to 8 x 8"):
        describe("[connected]").resized(9, 8)


@pytest.mark.parametrize(
    ("layers", "head", "beta"),
    [
        (
            "[connected] output=48 [detection] side=2 num=2 classes=2 sqrt=1",
            Head("detection", 2, side=2, num=2, sqrt=True),
            None,
        ),
        ("[conv] filters=25 [region] softmax=1 anchors=1,2,3,4", Head("region", 20, ((1, 2),), softmax=True), None),
        ("[conv] filters=25 [yolo] anchors=.5,.5 nms_kind=greedynms beta_nms=.9", Head("yolo", 20, ((0.5, 0.5),)), 0.6),
        (
            "[conv] filters=25 [yolo] anchors=1,2,3,4 mask=1 scale_x_y=2 new_coords=1 nms_kind=diounms beta_nms=.9",
            Head("yolo", 20, ((3, 4),), scale_x_y=2, new_coords=True),
            0.9,
        ),
        (
            "[conv] filters=29 [Gaussian_yolo] anchors=1,2 yolo_point=left_top nms_kind=cornersnms",
            Head("gaussian", 20, ((1, 2),), point="left_top"),
            None,
        ),
    ],
)
def test_heads(layers, head, beta):
    architecture = describe(layers)
    assert (architecture.heads, architecture.diou_beta) == ((head,), beta)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("width=32", "width=64\nletter_box=1\nbatch=8", True),
        ("classes=2", "classes=2\njitter=.3\nnms_kind=diounms", True),
        ("20,20", "30,30", True),
        ("10,8", "10,9", False),
        ("mask=0,1", "mask=1,2", False),
        ("leaky", "relu", False),
        ("[maxpool]", "[local_avgpool]", False),
    ],
)
def test_same_network(old, new, same):
    assert Architecture.from_text(DETECTOR).same_network(Architecture.from_text(DETECTOR.replace(old, new))) == same


def test_a_bundled_cfg_is_found_from_any_folder_unless_the_user_has_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {find_cfg(name) for name in ("yolov1", "yolov1.cfg", "cfg/yolov1.cfg")} == {BUNDLED / "cfg/yolov1.cfg"}
    for name in ("yolov1.cfg", "~draft.cfg"):
        (tmp_path / name).touch()
        assert find_cfg(name).samefile(tmp_path / name)
    with pytest.raises(InputError, match=r"no such file; give a \.cfg file or one of yolov1, "):
        find_cfg("models/yolov1.cfg")
    with pytest.raises(InputError, match="this is a folder"):
        find_cfg(tmp_path)


def test_reading_a_cfg_does_not_import_torch():
    code = "import sys, yolo_engine.darknet as d; d.Architecture.from_cfg('yolov4'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=BUNDLED, text=True).strip() == "False"
