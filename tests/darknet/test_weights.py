import gzip
import struct

import numpy as np
import pytest
import torch

from tests.darknet.samples import DETECTOR, describe, header, payload, write_weights
from yolo_engine import InputError, Network
from yolo_engine.darknet import Architecture, check_weights, cut_weights

NET = Architecture.from_text(DETECTOR, "t.cfg")
PAYLOAD = payload(NET)
WHOLE = header(seen=64) + PAYLOAD
FIRST = 4 * (4 * 4 + 4 * 27)  # bytes of layer 0
EVERY_RECORD = describe(
    "[conv] filters=4 size=2 batch_normalize=1 [conv] filters=4 [conv] filters=4 share_index=1 "
    "[conv] filters=6 size=3 groups=2 flipped=1 [deconv] filters=4 size=2 batch_normalize=1 [batchnorm] "
    "[shortcut] from=-2 weights_type=per_channel [shortcut] from=-2 weights_type=per_feature "
    "[local] filters=2 size=3 [connected] output=3 batch_normalize=1 [implicit] filters=2 [connected] output=5"
)


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "t.weights").write_bytes(content)
        return tmp_path / "t.weights"

    return write


def saved(network, folder):
    network.save_weights(folder / "saved.weights")
    return (folder / "saved.weights").read_bytes()


def counted(layers, file, count, start=None):
    """The arrays of a one-layer network on 2 x 1 x 1 inputs, loaded from the floats 1, 2, 3 and so on."""
    content = (start or header()) + np.arange(1, count + 1, dtype="<f4").tobytes()
    network = Network(describe(layers, 2, 1, 1), file(content))
    assert saved(network, file(content).parent) == content
    return {name: array.flatten().tolist() for name, array in network.layers[0].arrays().items()}


@pytest.mark.parametrize(
    ("major", "minor", "size", "seen"),
    [(0, 2, 20, 2**33), (0, 1, 16, 2**32 - 1), (0, 2, 16, 64), (0, 1, 20, 64), (0, 0, 16, 0), (1001, 0, 16, 9)],
)
def test_every_header_loads_and_saves_byte_for_byte(major, minor, size, seen, file, tmp_path):
    content = header(major, minor, seen, size) + payload(EVERY_RECORD)
    network = Network(EVERY_RECORD, file(content))
    assert network.seen == seen
    assert network.layers[0].norm.bias[0] == struct.unpack_from("<f", content, size)[0]
    assert saved(network, tmp_path) == content


def test_a_published_file_saves_byte_for_byte(shared, tmp_path):
    weights = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1.weights"
    assert saved(Network.from_cfg(weights.with_suffix(".cfg"), weights), tmp_path) == weights.read_bytes()


def test_memory_format_and_precision_do_not_change_the_file(file, tmp_path):
    network = Network(NET).double().to(memory_format=torch.channels_last)
    network.load_weights(file(WHOLE))
    assert saved(network, tmp_path) == WHOLE


def test_the_order_of_arrays(file):
    statistics = ("scale", "mean", "variance")
    convolution = {"bias": [1], **{name: [2 + n] for n, name in enumerate(statistics)}, "kernel": [5, 6]}
    connected = {"bias": [1], "kernel": [2, 3], **{name: [4 + n] for n, name in enumerate(statistics)}}
    assert counted("[conv] batch_normalize=1", file, 6) == convolution
    assert counted("[connected] batch_normalize=1", file, 6) == connected


def test_transposed_kernels(file):
    assert counted("[conv] filters=3 flipped=1", file, 9)["kernel"] == [4, 7, 5, 8, 6, 9]
    assert counted("[connected] output=3", file, 9, header(0, 1001, size=16))["kernel"] == [4, 7, 5, 8, 6, 9]


def test_batchnorm_loads_with_alexeyabs_beta_or_without(file):
    assert counted("[batchnorm]", file, 8) == {"bias": [1, 2], "scale": [3, 4], "mean": [5, 6], "variance": [7, 8]}
    assert counted("[batchnorm]", file, 6) == {"bias": [0, 0], "scale": [1, 2], "mean": [3, 4], "variance": [5, 6]}


def test_a_beta_learned_after_loading_a_file_without_any_is_saved(file, tmp_path):
    network = Network(describe("[batchnorm]", 2), file(header() + bytes(24)))
    network.layers[0].norm.bias.data += 1
    assert saved(network, tmp_path) == header() + struct.pack("<2f", 1, 1) + bytes(24)


def test_a_new_count_is_saved_under_a_current_header(file, tmp_path):
    network = Network(NET, file(header(0, 1, size=16) + PAYLOAD))
    network.seen = 2**32
    assert saved(network, tmp_path) == struct.pack("<iiiQ", 0, 2, 5, 2**32) + PAYLOAD


MISFITS = {
    "empty": (b"", "the file is empty"),
    "header only": (WHOLE[:20], r"run out at layer 0 \(\[convolutional\], line 6\)"),
    "half a header": (WHOLE[:9], "no Darknet header"),
    "cut short": (WHOLE[:-9], r"run out at layer 2 \(\[convolutional\], line 18\)\. The file is cut short"),
    "too long": (WHOLE + bytes(12), "12 are left after the last layer"),
    "one float too long": (header(0, 1, size=16) + PAYLOAD + bytes(4), "4 are left after the last layer"),
    "backbone": (WHOLE[: 20 + FIRST], "looks like a backbone"),
    "other classes": (WHOLE + bytes(3 * 2 * 5 * 4), "with 5 classes, not 2"),
    "html": (b"\n<!DOCTYPE html><html>" + bytes(len(WHOLE) - 22), "web page"),
    "git lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "pytorch": (b"PK\3\4" + bytes(99), "PyTorch checkpoint"),
    "gzip": (gzip.compress(WHOLE, mtime=1), "no Darknet header"),
    "sent as text": (WHOLE.replace(b"\n", b"\r\n"), "left after the last layer"),
}


@pytest.mark.parametrize("kind", MISFITS)
def test_a_misfit_is_refused_with_both_sizes_and_changes_nothing(kind, file, tmp_path):
    content, cause = MISFITS[kind]
    network = Network(NET)
    before = saved(network, tmp_path)
    with pytest.raises(InputError, match=rf"t\.weights: t\.cfg needs 79[26] bytes, found {len(content)}: .*{cause}"):
        network.load_weights(file(content))
    assert saved(network, tmp_path) == before


def test_a_file_that_lost_its_last_float_is_not_read_as_having_a_short_header(file):
    values = np.frombuffer(PAYLOAD, "<f4").copy()
    values[11] = -0.5  # the last mean, which would become the first variance
    with pytest.raises(InputError, match="needs 796 bytes, found 792"):
        check_weights(NET, file(header() + values[:-1].tobytes()))
    values[0] = 0
    assert check_weights(NET, file(header(size=16) + values.tobytes())).header.size == 16


@pytest.mark.parametrize(("name", "message"), [("none.weights", "No such file"), (".", "Is a directory")])
def test_what_is_not_a_file_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        check_weights(NET, tmp_path / name)


@pytest.mark.parametrize(("index", "value", "layer"), [(-1, np.nan, 2), (-1, -np.inf, 2), (0, np.inf, 0), (13, -1, 0)])
def test_values_that_give_no_answer_are_refused_by_every_reader(index, value, layer, file, tmp_path):
    values = np.frombuffer(PAYLOAD, "<f4").copy()
    values[index] = value
    path, network = file(header() + values.tobytes()), Network(NET)
    before = saved(network, tmp_path)
    for read in (
        lambda: Network(NET, path),
        lambda: network.load_weights(path),
        lambda: cut_weights(NET, path, tmp_path / "cut", 3),
    ):
        with pytest.raises(InputError, match=f"t.weights: layer {layer} .*holds NaN, infinity or a negative variance"):
            read()
    assert saved(network, tmp_path) == before


def test_a_backbone_fills_its_layers_and_leaves_the_rest(file, tmp_path):
    network = Network(NET)
    rest = saved(network, tmp_path)[20 + FIRST :]
    assert network.load_weights(file(WHOLE[: 20 + FIRST]), partial=True) == [0]
    assert saved(network, tmp_path) == WHOLE[: 20 + FIRST] + rest
    with pytest.raises(InputError, match="cut short"):
        network.load_weights(file(WHOLE[: 20 + FIRST + 8]), partial=True)


def test_a_file_for_other_classes_fills_all_but_the_layers_before_the_heads(tmp_path):
    def two_heads(classes):
        head = f"[conv] filters={5 + classes} [yolo] anchors=1,1 classes={classes}"
        return describe(f"[conv] filters=3 {head} [route] layers=0 [conv] filters=2 {head}")

    theirs, ours = Network(two_heads(9), write_weights(two_heads(9), tmp_path / "t.weights")), Network(two_heads(1))
    assert ours.load_weights(tmp_path / "t.weights", partial=True) == [0, 4]
    assert torch.equal(ours.layers[4].weight, theirs.layers[4].weight)


@pytest.mark.parametrize("layers", [1, 2])
def test_cutting_keeps_the_first_layers_and_zeroes_the_count(layers, file, tmp_path):
    cut_weights(NET, file(WHOLE), tmp_path / "cut", layers)
    assert (tmp_path / "cut").read_bytes() == header() + PAYLOAD[:FIRST]


@pytest.mark.parametrize(
    ("layers", "out", "message"),
    [(0, "cut", "0 cannot"), (5, "cut", "has 4 layers"), (3, "cut", "not hold layer 2"), (1, "t.weights", "an input")],
)
def test_a_refused_cut_writes_nothing(layers, out, message, file, tmp_path):
    backbone = file(WHOLE[: 20 + FIRST])
    with pytest.raises(InputError, match=message):
        cut_weights(NET, backbone, tmp_path / out, layers)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [WHOLE[: 20 + FIRST]]


def test_saving_never_replaces_the_cfg(tmp_path):
    (tmp_path / "t.cfg").write_text(DETECTOR)
    with pytest.raises(InputError, match="also an input"):
        Network.from_cfg(tmp_path / "t.cfg").save_weights(tmp_path / "t.cfg")
    assert (tmp_path / "t.cfg").read_text() == DETECTOR
