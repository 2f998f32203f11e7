import json

import pytest

from tests.data.samples import FORMS, data_yaml, voc_folder, write, write_image, yolo_folder
from tests.inference.toy import write_model


@pytest.mark.parametrize("form", FORMS)
def test_a_clean_dataset(form, cli, tmp_path):
    status, out, _ = cli("check", form(tmp_path), "--json", "-")
    report = json.loads(out)["splits"][0]
    assert (status, report["problems"], report["images"], report["empty_labels"]) == (0, [], 3, 1)
    assert [(row["name"], row["boxes"], row["images"]) for row in report["classes"]] == [("cat", 1, 1), ("dog", 2, 2)]
    assert report["sizes"]["width"]["median"] == pytest.approx(0.4)


def test_every_problem_is_listed_with_its_place(cli, tmp_path):
    root = yolo_folder(tmp_path / "set")
    write(root / "labels" / "c.txt", "0 .5 .5 .2 .2\n0 .5 .5 .2 .2\n0 .5 .5 0 0\n" + "0 20 20 5 5\n" * 15)
    write(root / "images" / "d.jpg", "not a picture")
    status, out, _ = cli("check", root, "--cfg", write_model(tmp_path))
    assert status == 1
    for part in ("c.txt:2: warning: repeats", "c.txt:3: warning", "c.txt:18: error", "d.jpg: error", "1 missing"):
        assert part in out
    assert "loses 1 of 5 objects" in out
    assert "Errors: 16. Warnings: 3." in out


def test_decoding_finds_a_truncated_image(cli, tmp_path):
    image = write_image(yolo_folder(tmp_path) / "images" / "a.jpg", (400, 200))
    write(image, image.read_bytes()[:-400])
    assert (cli("check", tmp_path).status, cli("check", tmp_path, "--decode").status) == (0, 1)


def test_an_image_of_another_shape_than_its_labels(cli, tmp_path):
    write_image(voc_folder(tmp_path) / "JPEGImages" / "a.jpg", (20, 40))
    assert "is 20 x 40 upright, but labelled as 40 x 20" in cli("check", tmp_path).out


def test_classes_that_differ_only_in_case(cli, tmp_path):
    write(yolo_folder(tmp_path) / "classes.txt", "dog\nDog")
    assert "warning: classes 0 ('dog') and 1 ('Dog')" in cli("check", tmp_path).out


def test_a_split_that_cannot_be_opened_does_not_hide_the_others(cli, tmp_path):
    status, out, err = cli("check", write(data_yaml(tmp_path), "train: gone\nval: images/train"))
    assert (status, "cannot find gone" in err, "(val): 3 images" in out) == (1, True, True)


def test_no_labels_at_all_is_an_error(cli, tmp_path):
    write_image(tmp_path / "set" / "a.jpg")
    status, out, _ = cli("check", tmp_path / "set", "--cfg", write_model(tmp_path))
    assert (status, "no labels at all" in out) == (1, True)


@pytest.mark.parametrize("command", [["check"], ["anchors", "-k", "1"]])
def test_json_never_replaces_a_label(command, cli, tmp_path):
    label = yolo_folder(tmp_path) / "labels" / "a.txt"
    before = label.read_text()
    assert (cli(*command, tmp_path, "--json", label).status, label.read_text()) == (2, before)
