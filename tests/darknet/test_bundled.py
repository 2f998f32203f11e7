from pathlib import Path

import pytest
import torch

from tests.darknet.samples import header, image
from yolo_engine import InputError, Network
from yolo_engine.darknet import BUNDLED, Architecture, bundled_cfgs, check_weights, read_names

PUBLISHED_PAYLOADS = {
    "yolov1": 777_018_872,
    "yolov1-b3": 789_312_972,
    "yolov1-tiny": 108_399_800,
    "yolov2": 203_934_244,
    "yolov2-voc": 202_704_244,
    "yolov2-tiny": 44_948_580,
    "yolov2-tiny-voc": 63_471_540,
    "yolov3": 248_007_028,
    "yolov3-tiny": 35_434_936,
    "yolov4": 257_717_620,
    "yolov4-tiny": 24_251_256,
    "yolov7-tiny": 24_967_540,
}
DEBIAN = Path("/usr/share/darknet/cfg")


def darknets(name, shared):
    """Darknet's own cfg for one of ours, with the edits that make it fit the published weights of that name."""
    path = shared / f"conformance/cfg/{name.removesuffix('-b3')}.cfg"
    if not path.exists() and not (path := DEBIAN / path.name).exists():
        pytest.skip("needs the cfgs of Debian's darknet package")
    edits = {"yolov1": {"1715": "1470", "num=3": "num=2"}, "yolov3-tiny": {"mask = 0,1,2": "mask = 1,2,3"}}
    text = path.read_text()
    for old, new in edits.get(name, {}).items():
        text = text.replace(old, new)
    return Architecture.from_text(text, path)


@pytest.mark.parametrize("name", PUBLISHED_PAYLOADS)
def test_each_takes_a_file_of_the_published_size(name, caplog):
    assert Architecture.from_cfg(name).payload_bytes == PUBLISHED_PAYLOADS[name]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "size", "last"),
    [
        ("yolov1", 89_721_600, 23),
        ("yolov2", 79_327_104, 22),
        ("yolov3", 162_482_560, 73),
        ("yolov4-tiny", 19_789_696, 28),
    ],
)
def test_the_published_backbones_fit(name, size, last, tmp_path):
    with (tmp_path / "backbone").open("wb") as file:
        file.write(header())
        file.truncate(20 + size)
    assert max(check_weights(Architecture.from_cfg(name), tmp_path / "backbone", partial=True).offsets) == last


@pytest.mark.parametrize(("name", "depth"), [("yolov1", 30), ("yolov1-paper", 30), ("yolov1-b3", 35)])
def test_yolov1_has_24_convolutions_and_a_7_by_7_grid(name, depth):
    architecture = Architecture.from_cfg(name)
    assert sum(layer.section.name == "convolutional" for layer in architecture.layers) == 24
    assert (architecture.input, architecture.layers[-1].shape.size) == ((3, 448, 448), 7 * 7 * depth)


def test_every_cfg_has_class_names():
    counts = {len(set(read_names(path))) for path in (BUNDLED / "cfg").glob("*.names")}
    assert {Architecture.from_cfg(name).classes for name in bundled_cfgs()} == counts == {20, 80}


@pytest.mark.parametrize("name", PUBLISHED_PAYLOADS)
def test_each_is_darknets_network_layer_for_layer(name, shared):
    ours, theirs = Architecture.from_cfg(name), darknets(name, shared)
    assert ours.layers == theirs.layers and ours.same_network(theirs)
    assert (ours.input, ours.letterbox, ours.diou_beta) == (theirs.input, theirs.letterbox, theirs.diou_beta)


@pytest.fixture(scope="module")
def seeded():
    """Runs a network whose parameters are all views of one random array, which spares gigabytes of files."""
    values = torch.empty(20_000_000).uniform_(-1, 1, generator=torch.Generator().manual_seed(0))

    def run(architecture, images):
        with torch.device("meta"):
            network = Network(architecture)
        arrays = {
            name: values[n : n + array.numel()].view(array.shape)
            for n, (name, array) in enumerate(network.named_parameters())
        }
        statistics = {name: torch.ones_like(array, device="cpu") for name, array in network.named_buffers()}
        network.load_state_dict(arrays | statistics, assign=True)
        with torch.no_grad():
            return network(images)  # in training mode, where batch norm keeps the values in range

    return run


# yolov1 and yolov1-b3 run only at full size and hold an array of 460 MB, so they are left to the test above.
@pytest.mark.parametrize("name", list(PUBLISHED_PAYLOADS)[2:])
def test_equal_outputs_to_darknets_cfg_on_seeded_weights(name, shared, seeded):
    ours, theirs = Architecture.from_cfg(name), darknets(name, shared)
    images = torch.from_numpy(image(ours if name == "yolov1-tiny" else ours.resized(64, 64)))
    outputs = seeded(ours, images)
    assert all(output.std() > 0 for output in outputs)
    torch.testing.assert_close(outputs, seeded(theirs, images), rtol=0, atol=0)


@pytest.mark.skipif(not DEBIAN.is_dir(), reason="needs the cfgs of Debian's darknet package")
def test_pjreddies_cfgs_are_read_in_silence_or_refused_by_name(caplog):
    refused = set()
    for path in DEBIAN.glob("*.cfg"):
        try:
            Architecture.from_cfg(path)
        except InputError as error:
            assert str(error).endswith("not supported")
            refused.add(path.stem)
    assert refused == {"go", "go.test", "gru", "rnn", "rnn.train"}
    assert not caplog.messages
