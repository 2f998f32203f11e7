"""Which folder a file's relative paths start from."""

import json
from pathlib import Path

import pytest

from tests.data.samples import labelled, write, write_image
from yolo_engine import InputError
from yolo_engine.data import data_file_names, list_splits, load_dataset


@pytest.fixture(autouse=True)
def in_an_older_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for image in ("train/images/a.jpg", "test/images/a.jpg", "data/obj/a.jpg", "data/obj/b.jpg", "images/train/a.jpg"):
        labelled(tmp_path / image)
    write(tmp_path / "data/train.txt", "data/obj/a.jpg\ndata/obj/b.jpg")
    write(tmp_path / "data/obj.names", "old")


def test_roboflow_stays_inside_its_export_even_for_a_split_that_it_left_out(tmp_path):
    image = labelled(tmp_path / "new/train/images/a.jpg")
    write(tmp_path / "new/data.yaml", "train: ../train/images\ntest: ../test/images\nnames: [cup]")
    assert (list_splits("new"), load_dataset("new").paths) == (["train"], [str(image)])


def test_dots_that_are_meant_lead_out(tmp_path):
    write(tmp_path / "cfg/set.yaml", "train: ../train/images")
    assert load_dataset("cfg/set.yaml").paths == [str(tmp_path / "train/images/a.jpg")]


def test_cvat_stays_inside_its_export(tmp_path):
    image = labelled(tmp_path / "new/obj/a.jpg")
    write(tmp_path / "new/train.txt", "data/obj/a.jpg")
    write(tmp_path / "new/obj.names", "cup")
    dataset = load_dataset(write(tmp_path / "new/obj.data", "train = data/train.txt\nnames = data/obj.names"))
    assert (dataset.paths, dataset.names) == ([str(image)], ("cup",))


@pytest.mark.parametrize("present", ["b.jpg", "other.jpg"])
def test_a_missing_image_does_not_switch_the_list(present, tmp_path, monkeypatch):
    labelled(tmp_path / "new/data/obj" / present)
    write(tmp_path / "new/list.txt", "data/obj/a.jpg\ndata/obj/b.jpg")
    monkeypatch.chdir("new")
    assert load_dataset("list.txt").paths == [str(tmp_path / "new/data/obj" / name) for name in ("a.jpg", "b.jpg")]


def test_a_missing_split_is_not_taken_from_above(tmp_path):
    labelled(tmp_path / "new/images/val/a.jpg")
    write(tmp_path / "new/data.yaml", "train: images/train\nval: images/val")
    with pytest.raises(InputError, match=r"cannot find images/train from .*new"):
        load_dataset("new")


def test_a_folder_above_with_a_description_of_its_own_is_another_dataset(tmp_path):
    for folder in (tmp_path, tmp_path / "new"):
        write(folder / "data.yaml", "train: images/train")
    with pytest.raises(InputError, match="cannot find"):
        load_dataset("new")


def test_darknets_file_that_fits_two_folders_is_refused_but_under_darknets_commands(tmp_path):
    write(tmp_path / "cfg/data/train.txt", str(tmp_path / "train/images/a.jpg"))
    write(tmp_path / "cfg/data/obj.names", "new")
    path = write(tmp_path / "cfg/obj.data", "train = data/train.txt\nnames = data/obj.names")
    with pytest.raises(InputError, match=f"could be {tmp_path}/cfg/data/train.txt or {tmp_path}/data/train.txt"):
        load_dataset(path)
    assert len(load_dataset(path, working_folder_first=True)) == 2
    assert data_file_names(path, working_folder_first=True) == tmp_path / "data/obj.names"


def test_a_folder_above_and_the_working_folder_that_disagree_are_both_named(tmp_path):
    labelled(tmp_path / "far/data/obj/a.jpg")
    with pytest.raises(InputError, match=r"could be .*far/data/obj/a.jpg or .*/data/obj/a.jpg"):
        load_dataset(write(tmp_path / "far/lists/all.txt", "data/obj/a.jpg"))


def test_a_base_that_finds_the_same_files_and_more_is_taken(tmp_path):
    write(tmp_path / "cfg/my.names", "cup")
    dataset = load_dataset(write(tmp_path / "data/my.data", "train = data/train.txt\nnames = cfg/my.names"))
    assert (len(dataset), dataset.names) == (2, ("cup",))


def test_a_yamls_path(tmp_path):
    image = labelled(tmp_path / "copy/images/train/a.jpg")
    for stated in ("/gone/set", "copy", "."):
        assert load_dataset(write(tmp_path / "copy/data.yaml", f"path: {stated}\ntrain: images/train")).paths == [
            str(image)
        ]
    assert load_dataset(write(tmp_path / "cfg/my.yaml", "path: copy\ntrain: images/train")).paths == [str(image)]
    with pytest.raises(InputError, match="could be"):
        load_dataset(write(tmp_path / "copy/data.yaml", f"path: {tmp_path}\ntrain: images/train"))


def test_a_yamls_path_from_the_repository_that_holds_it(tmp_path):
    image = labelled(tmp_path / "datasets/pets/images/a.jpg")
    write_image(tmp_path / "repo/data/images/bus.jpg")
    assert load_dataset(write(tmp_path / "repo/data/a.yaml", "path: ../../datasets/pets\ntrain: images")).paths == [
        str(image)
    ]
    assert load_dataset(write(tmp_path / "repo/cfg/a.yaml", "path: ../datasets/pets\ntrain: images")).paths == [
        str(image)
    ]


def test_a_copy_whose_path_leads_to_the_original_is_refused(tmp_path):
    labelled(tmp_path / "copy/images/train/a.jpg")
    with pytest.raises(InputError, match="could be"):
        load_dataset(write(tmp_path / "copy/data.yaml", "path: ..\ntrain: images/train"))


def test_roboflows_downloader_starts_some_paths_with_the_exports_name(tmp_path):
    images = {split: labelled(tmp_path / f"Pets-1/{split}/images/a.jpg") for split in ("train", "test")}
    write(tmp_path / "Pets-1/data.yaml", "train: Pets-1/train/images\ntest: ../test/images")
    assert {split: Path(load_dataset("Pets-1", split).paths[0]) for split in list_splits("Pets-1")} == images


def test_a_lost_train_split_is_not_replaced_by_test(tmp_path):
    labelled(tmp_path / "new/test/images/a.jpg")
    with pytest.raises(InputError, match="cannot find"):
        load_dataset(write(tmp_path / "new/data.yaml", "train: ../train/images\ntest: ../test/images"))


@pytest.mark.parametrize(("name", "text"), [("obj.data", "train = data/train.txt"), ("all.txt", "data/obj/a.jpg")])
def test_darknets_files_start_from_the_working_folder_though_it_holds_a_namesake(name, text, tmp_path):
    write(tmp_path / name, text)
    assert load_dataset(write(tmp_path / "cfg" / name, text)).paths[0] == str(tmp_path / "data/obj/a.jpg")


@pytest.mark.parametrize(("name", "text"), [("data.yaml", "train: train/images"), ("all.txt", "data/obj/a.jpg")])
def test_an_export_whose_paths_are_wrong_does_not_read_the_dataset_around_it(name, text, tmp_path, monkeypatch):
    labelled(tmp_path / "new/pictures/z.jpg")
    monkeypatch.chdir("new")
    with pytest.raises(InputError, match=r"cannot find|correct the paths"):
        load_dataset(write(tmp_path / "new" / name, text)).verify()


def test_coco_with_images_of_its_own_takes_none_from_above(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_image(tmp_path / "new/pictures/a.jpg")
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "cup"}]}
    assert load_dataset(write(tmp_path / "new/all.json", json.dumps(document))).paths == [str(tmp_path / "new/a.jpg")]
