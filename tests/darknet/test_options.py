import pytest

from tests.darknet.samples import DETECTOR, describe
from yolo_engine import InputError
from yolo_engine.darknet import Architecture, read_names, read_options
from yolo_engine.darknet.options import parse_sections

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "no last newline": lambda text: text.rstrip(),
    "indented": lambda text: text.replace("\n", " \n\t"),
}
TYPED = {
    "comment lines": lambda text: text.replace("\n", "\n# size=9\n;[maxpool]\n"),
    "trailing comments": lambda text: text.replace("\n", " # was 1, 2, 3\n"),
    "tight comments": lambda text: text.replace("\n", "#320\n"),
    "semicolons": lambda text: text.replace("\n", ";\n"),
    "spaces": lambda text: text.replace("=", " = ").replace("[", "[ "),
    "aliases": lambda text: text.replace("convolutional", "conv").replace("maxpool", "max").replace("net", "network"),
    "last comma": lambda text: text.replace("20,20", "20,20,"),
    "whole floats": lambda text: text.replace("filters=4", "filters=4.0"),
}


def section(line):
    return parse_sections(f"[net]\n{line}", "t.cfg")[0]


@pytest.mark.parametrize("change", SAVED | TYPED)
def test_a_cfg_as_people_save_it_equals_the_clean_one(change, tmp_path, caplog):
    (tmp_path / "t.cfg").write_bytes((SAVED | TYPED)[change](DETECTOR).encode())
    changed, clean = Architecture.from_cfg(tmp_path / "t.cfg"), Architecture.from_text(DETECTOR)
    assert changed.same_network(clean) and changed.input == clean.input
    assert not caplog.messages


@pytest.mark.parametrize("change", SAVED)
def test_names_and_data_files_as_people_save_them(change, tmp_path):
    (tmp_path / "t.names").write_bytes(SAVED[change]("traffic light\n猫\nC#\n").encode())
    (tmp_path / "t.data").write_bytes(SAVED[change]("classes = 3\ntrain = my set/#1.txt # all\n").encode())
    assert read_names(tmp_path / "t.names") == ["traffic light", "猫", "C#"]
    options = read_options(tmp_path / "t.data")
    assert (options.integer("classes"), options.text("train")) == (3, "my set/#1.txt")


def test_a_comment_may_be_in_any_encoding(tmp_path):
    (tmp_path / "t.cfg").write_bytes("# 检测\n".encode("gbk") + DETECTOR.encode())
    assert Architecture.from_cfg(tmp_path / "t.cfg").classes == 2


def test_names_that_are_not_utf8_are_refused_at_their_line(tmp_path):
    (tmp_path / "t.names").write_bytes("cat\ncafé\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"t\.names:2: this is not UTF-8"):
        read_names(tmp_path / "t.names")


def test_a_large_file_given_as_names_is_refused_unread(tmp_path):
    with (tmp_path / "t.weights").open("wb") as file:
        file.truncate(2**24 + 1)
    with pytest.raises(InputError, match="at most 16,777,216 bytes"):
        read_names(tmp_path / "t.weights")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_line_numbers_count_comments_and_blank_lines(ending):
    net, pool = parse_sections(ending.join(["# a\fb", "[net]", "", "width=1", ";", "[maxpool]", "size=2"]), "t.cfg")
    assert [net.where(), net.where("width"), pool.where("size"), pool.where("stride")] == [
        f"t.cfg:{line}" for line in (2, 4, 7, 6)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "as it is empty"),
        (b"# nothing\n", "as it is empty"),
        (b"\n<!DOCTYPE html>\n<html>", r":2: not a Darknet cfg.*a web page; download the raw file"),
        (b"classes=80\ntrain=a.txt", r":1: not a Darknet cfg.*'classes=80'"),
        (DETECTOR.encode("utf-16"), "UTF-8 text"),
        (bytes(2**20 + 1), "at most 1,048,576 bytes"),
        (b"[maxpool]\n", r":1: \[maxpool\] comes first, but a Darknet cfg starts with \[net\]"),
        (b"[net]\nwidth=1\n", "followed by no layers"),
        (b"[net]\n[max]\n[net]", r":3: \[net\] may come only once"),
        (b"[net]\nchannels 3\n[max]", ":2: expected key=value, not 'channels 3'"),
        (b"[net]\nCHANNELS=3\n[max]", "needs a line 'channels=...'; is 'CHANNELS' on line 2 misspelt"),
    ],
    ids=range(11),
)
def test_what_is_not_a_cfg_is_refused(content, message, tmp_path):
    (tmp_path / "t.cfg").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Architecture.from_cfg(tmp_path / "t.cfg")


@pytest.mark.parametrize(("value", "number"), [(".1", 0.1), ("1e-3", 0.001), ("-2.", -2), ("+0.7#note", 0.7)])
def test_numbers(value, number):
    assert section(f"x={value}").number("x") == number


@pytest.mark.parametrize("value", ["1,5", "nan", "inf", "1e39", "1_0", "0x10", "1.5f", "\u0663"])
def test_a_malformed_number_is_refused(value):
    with pytest.raises(InputError, match=r"t\.cfg:2: \[net\] x needs a number"):
        section(f"x={value}").number("x")


@pytest.mark.parametrize("value", ["1e3", ".5", "4l6", "4 16", "true", "9" * 19])
def test_a_malformed_integer_is_refused(value):
    with pytest.raises(InputError, match=r"t\.cfg:2: \[net\] x needs a whole number"):
        section(f"x={value}").integer("x")


def test_of_a_repeated_key_the_first_counts(caplog):
    assert describe("[conv] filters=2 filters=3 size=1 size=1").layers[0].shape.channels == 2
    assert caplog.messages == ["t.cfg:7: filters=3 is ignored, as line 6 sets filters=2"]


def test_a_key_with_no_value_takes_its_default(caplog):
    assert describe("[conv] activation=").layers[0].activation == "logistic"
    assert caplog.messages == ["t.cfg:6: 'activation' has no value, so the line is ignored"]


def test_an_unknown_key_gets_one_notice_with_the_likely_spelling(caplog):
    describe("[conv] filter=2 [conv] filter=2")
    assert caplog.messages == ["t.cfg:6: [convolutional] has no option 'filter'; did you mean 'filters'?"]


def test_a_misspelt_key_is_named_even_if_it_causes_an_error_further_on(caplog):
    with pytest.raises(InputError, match="needs 6"):
        describe("[conv] filtres=6 [yolo] anchors=1,1 classes=1")
    assert "did you mean 'filters'?" in caplog.text


def test_notices_of_unknown_keys_have_an_end(caplog):
    describe("[max] " + " ".join(f"key{n}=1" for n in range(1000)))
    assert len(caplog.messages) == 21 and caplog.messages[-1] == "t.cfg:26: more unknown options follow"


def test_keys_that_leave_the_answers_alone_pass_in_silence(caplog):
    describe(
        "mosaic=1 hue=.1 [max] pad=1 [conv] filters=6 stopbackward=1 xnor=0 [yolo] anchors=1,1 classes=1 iou_loss=ciou"
    )
    assert not caplog.messages
