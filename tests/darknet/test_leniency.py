"""Slips in public cfgs that Darknet loads. Each is accepted where its meaning is plain, with one notice."""

import pytest

from yolo_engine.darknet import Architecture, read_options
from yolo_engine.errors import InputError

CONVOLUTION = "[convolutional]\nfilters=6\nstride=2\nactivation=swish\n"
CLEAN = f"[net]\nwidth=8\nheight=8\nchannels=3\n{CONVOLUTION * 2}[yolo]\nclasses=1\nnum=2\nmask=1\nanchors=2,2, 4,4\n"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("swish", "silu", ":8: [convolutional] reads silu as swish"),
        ("stride=2", "stride=2\nDownsample", ":8: 'Downsample' is not key=value, so it is ignored, as are 1 more"),
        ("[yolo]", "=======\n[yolo]", "is not key=value"),
        ("[yolo]", "// the first head\n[yolo]", "is not key=value"),
        ("num=2", "num=2\nnum 3", "is not key=value"),
        ("4,4", "4,4, 9", "ignores 9, the last value"),
        ("2,2", "0,0", "an anchor with no area"),
    ],
)
def test_a_plain_slip_gives_the_clean_network(old, new, said, caplog):
    architecture = Architecture.from_text(CLEAN.replace(old, new), size=(16, 16))
    assert architecture.same_network(Architecture.from_text(CLEAN))
    assert len(caplog.messages) == 1 and said in caplog.text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("stride=2", "stride 2"),
        ("stride=2", "stride: 2"),
        ("stride=2", "stride2"),
        ("anchors=", "anchors "),
        ("[yolo]", "[yolo"),
        ("[yolo]", "yolo]"),
        ("[yolo]\n", "[yolo] "),
    ],
)
def test_a_slip_that_would_change_the_network_is_refused(old, new):
    with pytest.raises(InputError, match="expected key=value"):
        Architecture.from_text(CLEAN.replace(old, new))


def test_a_data_file_may_hold_a_stray_line(tmp_path):
    (tmp_path / "t.data").write_text("my dataset\ntrain=a.txt\nvalid b.txt\n")
    options = read_options(tmp_path / "t.data")
    assert options.text("train") == "a.txt"
    with pytest.raises(InputError, match=":3: expected key=value"):
        options.text("valid", "")
