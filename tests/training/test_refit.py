"""The `new` command."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.training.toy import cfg_text, write_cfg, write_dataset
from yolo_engine.darknet import Architecture, bundled_cfgs, check_weights, find_cfg
from yolo_engine.data import load_dataset
from yolo_engine.training.recipe import NEVER, Recipe
from yolo_engine.training.refit import refit

FIVE_CLASSES = cfg_text().replace("filters=14", "filters=20").replace("classes=2", "classes=5")


@pytest.mark.parametrize("name", bundled_cfgs())
def test_every_bundled_cfg_is_refitted_and_keeps_its_comments(cli, shapes, tmp_path, name):
    assert cli("new", name, shapes, "--out", tmp_path / "new.cfg").status == 0
    architecture = Architecture.from_cfg(tmp_path / "new.cfg")
    recipe = Recipe.read(architecture)
    assert architecture.classes == 2 and (tmp_path / "new.names").read_text() == "red\ngreen\n"
    assert (recipe.batch, recipe.max_batches, recipe.optimizer.kind) == (8, 500, "adamw")
    assert all(recipe.rules[head.sources[0]].first_step != NEVER for head in architecture.head_layers)
    with (tmp_path / "old.weights").open("wb") as file:  # sparse, and of the size of the bundled model's
        file.truncate(16 + Architecture.from_cfg(name).payload_bytes)
    loaded = check_weights(architecture, tmp_path / "old.weights", partial=True).offsets
    assert sum(bool(layer.floats) for layer in architecture.layers) - len(loaded) == len(architecture.heads)
    comments = {line for line in find_cfg(name).read_text().splitlines() if line.startswith("#")}
    assert comments <= set((tmp_path / "new.cfg").read_text().splitlines())


@pytest.mark.parametrize(("kind", "unit"), [("yolo", 32), ("region", 4)])
def test_anchors_fit_the_boxes_in_the_heads_unit(cli, shapes, tmp_path, kind, unit):
    outcome = cli("new", write_cfg(tmp_path, kind=kind), shapes, "--out", tmp_path / "new.cfg", "--json", "-")
    assert json.loads(outcome.out)["avg_iou"] > 0.75
    for width, height in Architecture.from_cfg(tmp_path / "new.cfg").heads[0].anchors:
        assert 15 <= width / unit * 48 <= 25 and 15 <= height / unit * 40 <= 25


@given(
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    equals=st.sampled_from(["=", " = ", "\t="]),
    tail=st.sampled_from([b"", b" ", b"#5", b" ; a=b", b" # caf\xe9", "\t# \u2028\x0c".encode()]),
    start=st.sampled_from([b"", b"\xef\xbb\xbf", b"# classes=9\n\n"]),
)
def test_however_a_cfg_is_typed_only_its_values_change(shapes, newline, equals, tail, start):
    def refitted(content):
        path = shapes.with_name("typed.cfg")
        path.write_bytes(content)
        return refit(Architecture.from_cfg(path), load_dataset(shapes), path.with_name("new.cfg"))

    def options(result):
        sections = [result.architecture.net, *(layer.section for layer in result.architecture.layers)]
        return [{key: option.value for key, option in section.options.items()} for section in sections]

    lines = [line.replace("=", equals).encode() + tail for line in FIVE_CLASSES.split()]
    typed = refitted(start + newline.encode().join(lines))
    assert options(typed) == options(refitted(FIVE_CLASSES.encode()))
    assert f"filters{equals}14".encode() + tail + newline.encode() in typed.text.encode(errors="surrogateescape")


def test_the_next_command_names_weights_that_train_can_find(cli, shapes, tmp_path):
    def start(cfg, out):
        return cli("new", cfg, shapes, "--out", tmp_path / out).out.split("--weights ")[1].strip()

    (tmp_path / "toy.weights").touch()
    assert start(write_cfg(tmp_path), "a.cfg") == str(tmp_path / "toy.weights")
    assert start("yolov3-tiny", "b.cfg") == "yolov3-tiny"


def test_too_few_sizes_of_box_keep_the_cfgs_anchors(cli, tmp_path):
    outcome = cli("new", write_cfg(tmp_path), write_dataset(tmp_path, 1, 1), "--out", tmp_path / "new.cfg")
    assert outcome.status == 0 and "too few for 2 anchors" in outcome.err
    assert "anchors=10,10,16,16" in (tmp_path / "new.cfg").read_text()


@pytest.mark.parametrize("edited", ["new.cfg", "new.names"])
def test_a_rerun_is_harmless_but_loses_no_edit(cli, shapes, tmp_path, edited):
    command = "new", write_cfg(tmp_path), shapes, "--out", tmp_path / "new.cfg"
    assert cli(*command).status == cli(*command).status == 0
    mine = (tmp_path / edited).read_text().replace("max_batches=500", "max_batches=900").replace("red", "rot")
    (tmp_path / edited).write_text(mine)
    assert f"{edited} already exists" in cli(*command).err
    assert (tmp_path / edited).read_text() == mine


def test_no_input_and_no_other_names_file_is_overwritten(cli, tmp_path):
    cfg, data = write_cfg(tmp_path), write_dataset(tmp_path, 4, 1)
    (tmp_path / "mine.names").write_text("cat\n")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for out in (cfg, data, tmp_path / "mine.cfg"):
        assert cli("new", cfg, data, "--out", out).status == 2
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert cli("new", cfg, data, "--out", tmp_path / "shapes.cfg").status == 0  # its names are the dataset's own


@pytest.mark.parametrize(
    ("side", "box", "picture", "options", "expected"),
    [
        (320, 0.02, 500, [], 416),
        (320, 0.2, 500, [], 320),
        (320, 0.02, 400, [], 320),
        (416, 0.02, 900, [], 416),
        (320, 0.02, 500, ["--size", 256], 256),
    ],
)
def test_a_small_input_grows_for_small_objects_in_detailed_images(cli, tmp_path, side, box, picture, options, expected):
    (tmp_path / "set").mkdir()
    Image.new("RGB", (picture, picture)).save(tmp_path / "set/a.png")
    (tmp_path / "set/a.txt").write_text(f"0 .5 .5 .5 .5\n1 .2 .2 {box} {box}\n")
    cfg = write_cfg(tmp_path, net=f"width={side}\nheight={side}")
    outcome = cli("new", cfg, tmp_path / "set", "--out", tmp_path / "new.cfg", *options)
    architecture = Architecture.from_cfg(tmp_path / "new.cfg")
    assert architecture.input_size == (expected, expected) and ("--size chooses" in outcome.err) == (expected > side)
    assert architecture.heads[0].anchors[1] == (expected / 2, expected / 2)
