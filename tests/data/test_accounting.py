"""Nothing in a dataset is passed over in silence, and every class keeps its name."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.data import samples
from tests.data.samples import labelled, voc_xml, write, write_image
from yolo_engine import InputError
from yolo_engine.data import class_list_for, list_splits, load_dataset, validation_split
from yolo_engine.media.images import read_image

CAT = voc_xml([("cat", (4, 2, 20, 10), False)])


def names_of(dataset):
    return [dataset.names[class_id] for class_id in dataset.labels.class_ids]


@pytest.mark.parametrize("key", ["Validation", "VAL", "valid", "val_set", "dev"])
@pytest.mark.parametrize("name", ["set.yaml", "set.data"])
def test_split_keys_in_any_case_or_spelling(name, key, tmp_path):
    splits = {"night": "n", key: "v", "Training": "t"}
    for stem in splits.values():
        write(tmp_path / f"{stem}.txt", str(labelled(tmp_path / f"images/{stem}.jpg")))
    text = "".join(f"{split}{': ' if 'yaml' in name else '='}{stem}.txt\n" for split, stem in splits.items())
    path = write(tmp_path / name, text)
    assert (list_splits(path), validation_split(path)) == (list(splits), key)
    assert [load_dataset(path, split)[0].path.stem for split in (None, "train", "val", "Night")] == list("ttvn")


def test_a_yaml_key_given_twice_is_refused(tmp_path):
    with pytest.raises(InputError, match="train is given twice"):
        load_dataset(write(tmp_path / "data.yaml", "train: a\ntrain: b"))


@pytest.mark.parametrize("layout", ["images/{}", "{}/images"])
@pytest.mark.parametrize("described", [False, True])
def test_a_folder_of_no_split_is_reported(layout, described, tmp_path, caplog):
    for split in ("train", "val", "train_extra"):
        labelled(tmp_path / layout.format(split) / "a.jpg")
    if described:
        write(tmp_path / "data.yaml", f"train: {layout.format('train')}\nval: {layout.format('val')}")
    load_dataset(tmp_path).verify()
    assert caplog.text.count("belong to no split") == 1
    assert "train_extra" in caplog.text


@pytest.mark.parametrize("form", [samples.data_file, samples.voc_folder])
def test_a_labelled_image_in_no_list_is_reported(form, tmp_path):
    path = form(tmp_path)
    assert not load_dataset(path).leftover_problems()
    labelled(tmp_path / "data/obj/z.jpg") if path.suffix else write(tmp_path / "Annotations/z.xml", CAT)
    assert "not used: 1" in load_dataset(path).leftover_problems()[0].message


@pytest.mark.parametrize("place", ["labels/{}.jpg.txt", "labels/old_{}.txt", "yolo/{}.txt", "labels/more/{}.txt"])
def test_most_labels_unmatched_is_refused(place, tmp_path):
    samples.yolo_folder(tmp_path)
    for stem in "bc":
        (tmp_path / f"labels/{stem}.txt").unlink()
    load_dataset(tmp_path).verify()  # mostly background, with nothing to say otherwise
    write(tmp_path / place.format("b"), "0 .5 .5 .1 .1")
    with pytest.raises(InputError, match=r"belongs to no image .* 2 of 3 images have no labels"):
        load_dataset(tmp_path).verify()


def test_most_xml_unmatched_is_refused(tmp_path):
    for stem in "abc":
        write_image(tmp_path / f"JPEGImages/{stem}.jpg")
        write(tmp_path / f"Annotations/{stem if stem == 'a' else stem + '_1'}.xml", CAT)
    with pytest.raises(InputError, match="belongs to no image"):
        load_dataset(tmp_path).verify(images=False)


@pytest.mark.parametrize("xml_stems", ["a", "ab"])
def test_labels_in_two_formats_are_refused(xml_stems, tmp_path):
    for stem in "abc":
        write_image(tmp_path / f"{stem}.jpg")
        write(tmp_path / f"{stem}.xml", CAT) if stem in xml_stems else labelled(tmp_path / f"{stem}.jpg")
    with pytest.raises(InputError, match="save all in one format"):
        load_dataset(tmp_path).verify()


@pytest.mark.parametrize(
    ("xml", "image"),
    [
        ("Annotations/{}/a.xml", "JPEGImages/{}/a.jpg"),
        ("{}/a.xml", "{}/a.jpg"),
        ("{}/Annotations/a.xml", "{}/images/a.png"),
        ("Annotations/{0}/{0}.xml", "JPEGImages/{}.jpg"),
        ("Annotations/{}.jpg.XML", "JPEGImages/some/{}.jpg"),
    ],
)
def test_xml_finds_its_image_in_subfolders(xml, image, tmp_path):
    for folder in ("day", "night"):
        write(tmp_path / xml.format(folder), CAT.replace("cat", folder))
        write_image(tmp_path / image.format(folder))
    dataset = load_dataset(tmp_path)
    assert dataset.paths == [str(tmp_path / image.format(folder)) for folder in ("day", "night")]
    assert names_of(dataset) == ["day", "night"]


def test_xml_finds_its_image_by_the_name_that_it_gives(tmp_path):
    write(tmp_path / "Annotations/1.xml", CAT.replace("<size>", "<filename>C:\\x\\photo.jpg</filename><size>"))
    write_image(tmp_path / "SegmentationClass/photo.png")
    assert load_dataset(tmp_path).paths != [str(image := write_image(tmp_path / "JPEGImages/photo.jpg"))]
    assert load_dataset(tmp_path).paths == [str(image)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("form", [samples.voc_folder, samples.coco_file])
def test_labels_made_on_stored_pixels_are_turned_with_the_photograph(form, orientation, tmp_path):
    path, picture, exif = form(tmp_path), Image.new("L", (40, 20)), Image.Exif()
    picture.paste(255, (4, 2, 20, 10))
    exif[0x0112] = orientation
    picture.save(file := next(tmp_path.rglob("a.jpg")), exif=exif, quality=100)
    ys, xs = np.nonzero(read_image(file)[..., 0] > 128)
    dataset = load_dataset(path)
    assert dataset.image_sizes[0].tolist() == [20, 40]
    np.testing.assert_allclose(
        dataset[0].boxes[0] * [20, 40, 20, 40], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], 1e-6
    )


@pytest.mark.parametrize("form", [samples.voc_folder, samples.coco_file])
def test_a_resized_image_is_accepted_and_one_of_another_shape_is_not(form, tmp_path):
    path = form(tmp_path)
    write_image(next(tmp_path.rglob("a.jpg")), (400, 200))
    load_dataset(path).verify()
    write_image(next(tmp_path.rglob("a.jpg")), (20, 40))
    with pytest.raises(InputError, match="is 20 x 40 upright, but labelled as 40 x 20"):
        load_dataset(path).verify()


@pytest.mark.parametrize("declared", [None, "classes.txt", "data.yaml"])
@pytest.mark.parametrize("own", ["{}/classes.txt", "{}/labels/classes.txt", "{}/obj.names"])
def test_merged_folders_keep_their_classes(own, declared, tmp_path):
    for folder, names in (("monday", "cup\npen"), ("tuesday", "Pen\nink\ncup")):
        labelled(tmp_path / folder / "images/a.jpg", "0 .5 .5 .1 .1\n1 .5 .5 .2 .2")
        write(tmp_path / own.format(folder), names)
    if declared:
        write(
            tmp_path / declared,
            "ink\npen\ncup" if "txt" in declared else "train: [monday, tuesday]\nnames: [ink, pen, cup]",
        )
    assert names_of(load_dataset(tmp_path)) == ["cup", "pen", "pen", "ink"]
    assert class_list_for(tmp_path / "tuesday/images/a.jpg").names == ["Pen", "ink", "cup"]


def test_splits_with_lists_of_their_own_share_one_numbering(tmp_path):
    for split, names in (("train", "cup\npen"), ("test", "pen\ncup")):
        write(labelled(tmp_path / split / "a.jpg").with_name("_darknet.labels"), names)
    dataset = load_dataset(tmp_path, "test")
    assert (dataset.names, names_of(dataset)) == (("cup", "pen"), ["pen"])


def test_folders_whose_classes_cannot_be_told_are_refused(tmp_path):
    for folder, names in (("a", "cup\npen"), ("b", "pen\ncup"), ("c", "")):
        write(labelled(tmp_path / folder / "a.jpg").with_name("classes.txt"), names)
    with pytest.raises(InputError, match="c has no list of classes"):
        load_dataset(tmp_path)
    write(tmp_path / "classes.txt", "cup")
    with pytest.raises(InputError, match=r"b/a.txt:1: class 0 is 'pen' in .*b/classes.txt"):
        load_dataset(tmp_path).verify()


@pytest.mark.parametrize(
    ("parent", "used", "names"),
    [("pets", 3, ("cat", "dog")), ("cat", 3, ("cat", "dog")), ("pets", 0, ("pets", "cat", "dog"))],
)
def test_a_parent_category_is_a_class_only_if_it_is_used(parent, used, names, tmp_path):
    document = json.loads((path := samples.coco_file(tmp_path)).read_text())
    document["categories"] = [each | {"supercategory": parent} for each in document["categories"]]
    document["categories"].append({"id": 0, "name": parent, "supercategory": "none"})
    document["annotations"][0]["category_id"] = used
    assert load_dataset(write(path, json.dumps(document))).names == names


def test_alike_problems_are_one_line_with_a_count(cli, tmp_path):
    labelled(tmp_path / "a.jpg", "".join(f"0 0,{row} 0,5 0,1 0,1\n" for row in range(200)) + "0 .5 .5 -1 .1")
    with pytest.raises(InputError) as refusal:
        load_dataset(tmp_path).verify()
    for text in (str(refusal.value), cli("check", tmp_path).out):
        assert (text.count("decimal commas"), text.count("first of 200"), text.count("negative")) == (1, 1, 1)


def test_a_subset_keeps_its_classes_ids_and_places(tmp_path):
    part = load_dataset(samples.coco_file(tmp_path)).subset([2, 1], "rest")
    assert (part.split, part.names, part.coco_image_ids, part.labels.empty) == ("rest", samples.NAMES, [17, 300], 1)
    assert [sample.class_ids.tolist() for sample in part] == [[1], []]
    assert part.labels.where(0).endswith("annotations[2]")


def test_backups_and_other_datasets_in_a_voc_folder_are_reported_and_not_read(tmp_path):
    shutil.rmtree(samples.voc_folder(tmp_path) / "ImageSets")
    samples.voc_folder(tmp_path / "new")
    write(tmp_path / "backup/a.xml", CAT.replace("cat", "yak"))
    dataset = load_dataset(tmp_path)
    assert (len(dataset), dataset.names, len(dataset.leftover_problems())) == (3, samples.NAMES, 2)


def test_labels_under_other_names_in_another_folder_are_not_background(tmp_path):
    labelled(tmp_path / "images/first.jpg")
    for stem in "xyz":
        write_image(tmp_path / f"images/{stem}.jpg")
    write(tmp_path / "old/stray.txt", "0 .5 .5 .2 .2")
    assert len(load_dataset(tmp_path).labels.missing) == 3
    write(tmp_path / "old/frame_x.txt", "0 .5 .5 .2 .2")
    with pytest.raises(InputError, match="belongs to no image"):
        load_dataset(tmp_path).verify()


def test_every_folder_of_a_roboflow_coco_export_is_a_split(tmp_path):
    text = samples.coco_file(tmp_path / "one").read_text()
    for split in ("train", "night"):
        write(tmp_path / "set" / split / "_annotations.coco.json", text)
    assert list_splits(tmp_path / "set") == ["night", "train"]


TYPED = ["Dog", "dog", "stop sign", "Stop_Sign", "A", "a", "B-", "B", "1-2", "12"]
JOINED = ["dog", "dog", "stop sign", "stop sign", *TYPED[4:]]


def test_spellings_of_one_name_are_one_class_unless_a_list_has_both(tmp_path):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", voc_xml([(name, (4, 2, 20, 10), False) for name in TYPED]))
    assert names_of(load_dataset(tmp_path)) == JOINED
    rows = "".join(f"a.jpg,{name},4,2,20,10\n" for name in TYPED)
    table = load_dataset(write(tmp_path / "all.csv", f"image,label,xmin,ymin,xmax,ymax\n{rows}"))
    assert (names_of(table), table.names) == (JOINED, tuple(sorted(set(JOINED))))
    write(tmp_path / "classes.txt", "\n".join(TYPED))
    assert names_of(load_dataset(tmp_path)) == TYPED


def test_darknets_own_names_file_renumbers_nothing(tmp_path):
    labelled(tmp_path / "data/obj/a.jpg")
    write(tmp_path / "data/coco.names", "person\ncar")
    write(tmp_path / "my.names", "car\nperson")
    write(tmp_path / "train.txt", "data/obj/a.jpg")
    assert names_of(load_dataset(write(tmp_path / "my.data", "train = train.txt\nnames = my.names"))) == ["car"]


def test_a_coco_export_among_yolo_folders_is_not_background(tmp_path):
    labelled(tmp_path / "monday/images/x.jpg")
    write_image(tmp_path / "empty/images/y.jpg")
    load_dataset(tmp_path).verify()
    samples.coco_file(tmp_path / "tuesday")
    with pytest.raises(InputError, match=r"instances_val2017\.json: holds COCO labels"):
        load_dataset(tmp_path).verify()
