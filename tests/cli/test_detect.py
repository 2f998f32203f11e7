import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.inference.toy import picture, write_model
from tests.media.clips import write_clip
from yolo_engine.media.images import SAMPLE, read_image


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    for name in ("a/x.png", "b/x.png", "b/пляж 1.PNG"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(picture(cell=(40, 16))).save(name)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def sources(json_lines):
    return [json.loads(line)["source"] for line in json_lines.splitlines()]


def test_objects_are_listed_and_drawn(cli):
    status, out, err = cli("detect", "toy.cfg", "a/x.png")
    assert (status, out) == (0, "a/x.png (160 x 64): 1 red\n   98.2%  [  20,   24,  100,   56]  red\n")
    assert "saved detections/x.jpg" in err
    assert read_image("detections/x.jpg")[56, 30:90].mean() > 100  # the box's lower edge, on black


def test_with_no_source_the_sample_is_used(cli):
    assert sources(cli("detect", "toy.cfg", "--json", "-").out) == [str(SAMPLE)]


def test_weights_may_follow_the_cfg_as_in_darknet(cli):
    arrays = np.fromfile("toy.weights", "<f4")
    arrays[9] = -20  # objectness
    arrays.tofile("blind.weights")
    assert cli("detect", "toy.cfg", "blind.weights", "a")[:2] == (0, "a/x.png (160 x 64): nothing\n")


@pytest.mark.parametrize("option", ["--json", "--result-json"])
def test_json_of_any_name_replaces_an_empty_file_and_earlier_json(cli, option):
    Path("found.txt").touch()
    for folder in "ab":
        assert cli("detect", "toy.cfg", folder, option, "found.txt").status == 0
        assert f"{folder}/x.png" in Path("found.txt").read_text()


@pytest.mark.parametrize(("logit", "count"), [(200, 0), (80, 1)])
def test_absurd_widths_leave_every_output_valid(cli, logit, count):
    arrays = np.fromfile("toy.weights", "<f4")
    arrays[7] = logit
    arrays.tofile("toy.weights")
    outputs = "--json - --result-json result.json --out out --crops out --labels out --iou 1"
    status, out, _ = cli("detect", "toy.cfg", "a", *outputs.split())
    line, (entry,) = (json.loads(text, parse_constant=pytest.fail) for text in (out, Path("result.json").read_text()))
    assert (status, len(line["detections"]), len(entry["objects"])) == (0, count, count)
    assert Path("out/x.txt").read_text() == "0 0.500000 0.625000 1.000000 0.500000\n" * count


@pytest.mark.parametrize(
    "arguments",
    ["URL", *(f"toy.cfg a --{option} URL" for option in ("json", "result-json", "out", "labels", "crops", "weights"))],
)
def test_a_url_in_the_wrong_place_gives_no_password_away(cli, arguments):
    before = files()
    status, _, err = cli("detect", *arguments.replace("URL", "http://me:hunter2@127.0.0.1:1/live").split())
    assert (status, "hunter2" in err, "http://127.0.0.1:1/live is a URL" in err) == (2, False, True)
    assert files() == before


def test_json_alone_draws_nothing(cli):
    before = files()
    assert json.loads(cli("detect", "toy.cfg", "a", "--json", "-").out) == {
        "source": "a/x.png",
        "frame": 0,
        "width": 160,
        "height": 64,
        "detections": [
            {"box": pytest.approx([20, 24, 100, 56]), "score": pytest.approx(0.982014), "class_id": 0, "name": "red"}
        ],
    }
    assert files() == before


@pytest.mark.parametrize(
    ("flags", "count"),
    [("", 2), ("--agnostic", 1), ("--agnostic --iou 1", 2), ("--best-class", 1), ("--best-in-cell", 2)],
)
def test_flags_choose_the_boxes(cli, flags, count):
    Image.fromarray(picture(color=(255, 255, 0))).save("yellow.png")
    out = cli("detect", "toy.cfg", "yellow.png", "--json", "-", *flags.split()).out
    assert len(json.loads(out)["detections"]) == count


@pytest.mark.parametrize("out", ["detections", ".", "b"])
def test_a_rerun_takes_the_same_inputs_and_loses_nothing(cli, out):
    Image.fromarray(picture()).save("b/x.jpg")
    before = files()
    first = cli("detect", "toy.cfg", ".", "--out", out)
    after = files()
    assert before.items() < after.items()
    assert len(after) == len(before) + 4
    assert cli("detect", "toy.cfg", ".", "--out", out)[:2] == (0, first.out)
    assert files() == after


def test_a_corrupt_image_is_reported_and_the_rest_are_done(cli):
    Path("b/bad.jpg").write_text("<html>")
    status, _, err = cli("detect", "toy.cfg", "a", "b/*", "--json", "found.json", "--out", "out")
    assert (status, "b/bad.jpg: not an image" in err) == (1, True)
    assert sources(Path("found.json").read_text()) == ["a/x.png", "b/x.png", "b/пляж 1.PNG"]
    assert {name for name in files() if name.startswith("out/")} == {"out/a/x.jpg", "out/b/x.jpg", "out/b/пляж 1.jpg"}


@pytest.mark.parametrize(
    ("flags", "names"),
    [("--classes green", ["green"]), ("--classes 0", ["red"]), ("--classes green,0 --classes red", ["red", "green"])],
)
def test_classes_are_chosen_by_name_or_number(cli, flags, names):
    Image.fromarray(picture(color=(255, 255, 0))).save("yellow.png")
    found = json.loads(cli("detect", "toy.cfg", "yellow.png", "--json", "-", *flags.split()).out)
    assert [detection["name"] for detection in found["detections"]] == names


def test_size_changes_the_grid(cli):
    Image.fromarray(picture(cell=(16, 16))).save("large.png")
    found = json.loads(cli("detect", "toy.cfg", "large.png", "--json", "-", "--size", "64", "--iou", "1").out)
    assert len(found["detections"]) == 4


def test_a_turned_photograph_gives_boxes_and_a_picture_that_are_upright(cli):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open("a/x.png").rotate(90, expand=True).save("turned.JPG", exif=exif, quality=100, subsampling=0)
    assert "(160 x 64): 1 red" in cli("detect", "toy.cfg", "turned.JPG").out
    assert Image.open("detections/turned.jpg").size == (160, 64)


def test_only_result_json_has_boxes_that_are_not_clipped(cli):
    Image.fromarray(picture(0, 0)).save("corner.png")
    out = cli("detect", "toy.cfg", "corner.png", "--json", "-", "--result-json", "result.json").out
    assert json.loads(out)["detections"][0]["box"] == pytest.approx([0, 0, 12, 12])
    assert json.loads(Path("result.json").read_text())[0]["objects"][0]["relative_coordinates"]["width"] == 0.5


@pytest.mark.parametrize(("flags", "folder"), [("--labels new", "new"), ("--save-labels", ".")])
def test_labels_are_written_but_not_over_existing_ones(cli, flags, folder):
    Path(folder, "a").mkdir(parents=True, exist_ok=True)
    Path(folder, "a/x.txt").write_text("mine")
    before = files()
    assert "wrote 2 label file(s); 1 existed" in cli("detect", "toy.cfg", "a", "b", *flags.split()).err
    row = b"0 0.375000 0.625000 0.500000 0.500000\n"
    new = {"b/x.txt": row, "b/пляж 1.txt": row, "classes.txt" if folder == "new" else "b/classes.txt": b"red\ngreen\n"}
    assert files() == before | {Path(folder, name).as_posix(): text for name, text in new.items()}


def test_a_name_as_long_as_can_be_gets_its_picture_and_crop(cli):
    Path("a/x.png").rename("a/" + "я" * 125 + ".png")
    assert cli("detect", "toy.cfg", "a", "--out", "out", "--crops", "out").status == 0
    assert len(list(Path("out").rglob("*.jpg"))) == 2


@pytest.mark.parametrize(
    "flags", ["a --out out", "a --crops out", "a --json o", "a --result-json o", "a.mkv --out out"]
)
def test_a_full_disk_loses_nothing(cli, flags):
    resource = pytest.importorskip("resource")
    write_clip("a.mkv", [picture()] * 5)
    cli("detect", "toy.cfg", *flags.split())
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))  # longer files fail as they do on a full disk
    try:
        status, _, err = cli("detect", "toy.cfg", *flags.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and re.search(r"error: (o|out/\S+): File too large", err)
    assert files() == before


def test_the_modules_for_one_picture_import_nothing_heavy():
    code = """import sys
import yolo_engine.pipeline.text, yolo_engine.pipeline.pictures, yolo_engine.pipeline.labels
import yolo_engine.media.drawing as drawing, yolo_engine.media.images as images
drawing.draw_boxes(images.SAMPLE, [[0, 0, 9, 9]], ["dog"], [0])
print(*{"av", "matplotlib", "rich", "torch"} & set(sys.modules))"""
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, check=True).stdout.strip() == b""


def test_a_name_that_is_not_utf8_is_listed(cli):
    try:
        Path("a/x.png").rename(os.fsdecode(b"a/caf\xe9.png"))
    except OSError, UnicodeError:
        pytest.skip("this file system takes only Unicode names")
    assert cli("detect", "toy.cfg", "a").out.startswith("a/caf\ufffd.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a missing.jpg", "missing.jpg: no such file"),
        ("toy.names --json old.json", "toy.names: not an image"),
        ("--json a/x.png", "would write over a/x.png"),
        ("--json toy.weights", "would write over toy.weights"),
        ("a --json x.txt", "would write over x.txt"),
        ("a --result-json x.txt", "would write over x.txt"),
        ("toy.weights a --weights toy.weights", "given twice"),
        ("a old.json --json old.json", "also an input"),
        ("a --out old.json", "is a file"),
        ("a --conf 25", "from 0 to 1"),
        ("a --weights old.json", "old.json"),
        ("a --json old.json --result-json ./old.json", "one file"),
        ("a --labels old.json", "is a file"),
        ("--save-labels", "your own images"),
        ("--labels a", "your own images"),
        ("a --result-json -", "name of a file"),
        ("a --classes rde", "rde"),
        ("a --size big", "--size"),
        ("a --tile-size 4", "from 16 up"),
        ("a --tile-overlap 20", "fraction"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(cli, arguments, message):
    Path("old.json").write_text("{}")
    Path("x.txt").write_text("0 .5 .5 .1 .1")
    before = files()
    status, out, err = cli("detect", "toy.cfg", *arguments.split())
    assert (status, out, len(re.findall("^(?!compiling).+", err, re.MULTILINE))) == (2, "", 1)
    assert message in err
    assert files() == before


def test_a_flag_in_darknets_style_is_named(cli):
    status, _, err = cli("detect", "yolov3", "-thresh", "0.3")
    assert (status, "-thresh" in err, "detector" in err) == (2, True, True)


def test_the_demonstration_shows_the_included_model_and_says_so_first(cli):
    status, out, err = cli("detect", "cfg/yolov1.cfg")
    assert (status, "person" in out, "yolov1-nano" in err.splitlines()[0]) == (0, True, True)
    assert Path("detections/sample.jpg").is_file()


@pytest.mark.parametrize(("cfg", "promised"), [("yolov1", True), ("yolov1-tiny", False), ("yolov1-paper", False)])
def test_the_demonstration_promises_only_a_download_that_can_be_had(cli, cfg, promised):
    said = cli("detect", cfg).err
    assert ("downloads" in said, "reported lost" in said) == (promised, cfg == "yolov1-tiny")


@pytest.mark.parametrize("arguments", ["a", "--json -", "--result-json r.json", "--crops c", "--weights none.weights"])
def test_no_other_model_stands_in_outside_the_demonstration(cli, arguments):
    assert cli("detect", "cfg/yolov1.cfg", *arguments.split())[:2] == (2, "")


def test_labels_and_scores_can_be_hidden(cli):
    def ink(*flags):
        cli("detect", "toy.cfg", "a", "--out", "x.jpg", *flags)
        return (read_image("x.jpg")[:22] > 60).sum()

    assert ink() > ink("--hide-scores") > ink("--hide-labels") == 0


def test_new_crops_replace_all_of_an_earlier_run_but_those_that_were_moved(cli):
    cli("detect", "toy.cfg", "a", "--conf", 0.001, "--crops", "out", "--out", "out")
    cli("detect", "toy.cfg", "b/x.png", "--crops", "out")
    next(Path("out/green").iterdir()).rename("out/red/sorted.jpg")
    cli("detect", "toy.cfg", "a", "--crops", "out")
    left = {name for name in files() if name.startswith("out/")}
    assert left == {"out/x.jpg", "out/red/x.png_1.jpg", "out/red/x.png_1-2.jpg", "out/red/sorted.jpg"}


def test_a_picture_that_cannot_be_saved_costs_only_itself(cli):
    Path("out").mkdir()
    Path("out/a").write_text("a file where a folder is needed")
    status, _, err = cli("detect", "toy.cfg", "a", "b", "--out", "out", "--json", "found.json")
    assert (status, "skipped the picture of a/x.png" in err) == (1, True)
    assert len(sources(Path("found.json").read_text())) == 3 and Path("out/b/x.jpg").is_file()


def test_control_characters_in_names_stay_text(cli):
    Path("toy.names").write_text("\x1b[2Jred\ngreen\n")
    Path("a/x.png").rename("a/\x1b]0;x\x07\n.png")
    Path("a/bad\x1b[1m\r.png").touch()
    _, out, err = cli("detect", "toy.cfg", "a")
    assert (out + err).replace("\n", "").isprintable() and r"a/\x1b]0;x\x07\n.png" in out


@pytest.mark.parametrize("text", ['{"images": [], "annotations": []}', '{"source": "my notes"}', '[{"frame_id": 1}]'])
@pytest.mark.parametrize("option", ["--json", "--result-json"])
def test_json_of_another_kind_survives(cli, option, text):
    Path("mine.json").write_text(text)
    assert cli("detect", "toy.cfg", "a", option, "mine.json").status == 2
    assert Path("mine.json").read_text() == text


@pytest.mark.parametrize(
    ("listing", "arguments", "label"),
    [
        ("a/classes.txt", "a --save-labels", "a/x.txt"),
        ("set/obj.names", "set --save-labels", "set/labels/train/x.txt"),
        ("set/obj.names", "set/images/train/x.png --save-labels", "set/labels/train/x.txt"),
        ("set/obj.names", "a --labels set/labels/train", "set/labels/train/x.txt"),
    ],
)
def test_saved_labels_count_in_the_datasets_list_or_are_refused(cli, listing, arguments, label):
    for folder in ("images", "labels"):
        Path("set", folder, "train").mkdir(parents=True)
    Path("a/x.png").copy("set/images/train/x.png")
    Path(listing).write_text("blue\nRed\n")
    status, _, err = cli("detect", "toy.cfg", *arguments.split())
    assert (status, "green" in err, Path(label).exists()) == (2, True, False)
    assert cli("detect", "toy.cfg", *arguments.split(), "--classes", "red").status == 0
    assert Path(label).read_text().startswith("1 ")


def test_labels_whose_classes_have_no_names_are_not_added_to(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    (folder / "y.txt").write_text("0 .5 .5 .1 .1")
    status, _, err = cli("detect", "toy.cfg", "a", "--labels", folder)
    assert (status, "classes.txt" in err, len(list(folder.iterdir()))) == (2, True, 1)


@pytest.mark.parametrize("arguments", ["b --labels b", "b/x.png b/пляж* --save-labels"])
def test_two_images_with_one_stem_share_no_label(cli, arguments):
    Image.fromarray(picture(0, 0)).save("b/x.jpg")
    status, _, err = cli("detect", "toy.cfg", *arguments.split())
    assert (status, "skipped the label of b/x.png" in err) == (1, True)
    assert not Path("b/x.txt").exists() and Path("b/пляж 1.txt").exists()


def test_a_label_that_an_earlier_run_wrote_for_another_image_is_reported(cli):
    assert [cli("detect", "toy.cfg", "a", "--labels", "out").status for _ in range(2)] == [0, 0]
    if not (hasattr(os, "listxattr") and os.listxattr("out/x.txt")):
        pytest.skip("this file system has no extended attributes")
    assert cli("detect", "toy.cfg", "b", "--labels", "out").status == 1
