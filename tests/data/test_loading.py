import json
import pickle

import numpy as np
import pytest

from tests.data import samples
from tests.data.samples import FORMS, NAMES, OBJECTS, voc_xml, write, write_image, yolo_images
from tests.inference.toy import write_model
from yolo_engine import InputError
from yolo_engine.data import list_splits, load_dataset, validation_split


def assert_is_the_sample(dataset):
    dataset.verify()
    assert (dataset.names, len(dataset)) == (NAMES, 3)
    for sample, (stem, objects) in zip(dataset, OBJECTS.items(), strict=True):
        assert sample.path.stem == stem
        assert sample.class_ids.tolist() == [class_id for class_id, _ in objects]
        expected = np.reshape([box for _, box in objects], (-1, 4)) / [40, 20, 40, 20]
        np.testing.assert_allclose(sample.boxes, expected, atol=1e-7)
        assert not sample.ignored.any()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_dataset_from_any_folder(form, tmp_path, monkeypatch):
    path = form(tmp_path / "my фото")
    monkeypatch.chdir(tmp_path)
    dataset = load_dataset(path.relative_to(tmp_path))
    assert_is_the_sample(dataset)
    assert_is_the_sample(pickle.loads(pickle.dumps(dataset)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
        bytes.rstrip,
    ],
    ids=["crlf", "bom", "blank lines", "no last newline"],
)
def test_text_as_editors_save_it(form, change, tmp_path):
    path = form(tmp_path)
    for file in tmp_path.rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_bytes(change(file.read_bytes()))
    assert_is_the_sample(load_dataset(path))


def test_labels_are_read_when_first_needed_and_samples_are_copies(tmp_path):
    dataset = load_dataset(samples.yolo_folder(tmp_path))
    write(tmp_path / "labels" / "c.txt", "1 .5 .5 .5 .5")
    dataset[-1].class_ids[:] = 0
    assert dataset[2].class_ids.tolist() == [1]
    with pytest.raises(IndexError):
        dataset[3]


@pytest.mark.parametrize("layout", ["images/{}", "{}/images", "{}"])
def test_a_folder_is_divided_by_its_subfolders(layout, tmp_path):
    for split in ("train", "valid"):
        images = layout.format(split)
        yolo_images(tmp_path / images, tmp_path / images.replace("images", "labels"))
    write(tmp_path / "obj.names", "cat\ndog")
    assert (list_splits(tmp_path), validation_split(tmp_path)) == (["train", "valid"], "valid")
    assert load_dataset(tmp_path).split == "train"
    assert_is_the_sample(load_dataset(tmp_path, "val"))
    assert_is_the_sample(load_dataset(tmp_path / layout.format("valid")))
    with pytest.raises(InputError, match="no split 'test'; choose from train, valid"):
        load_dataset(tmp_path, "test")


def test_strays_do_not_change_what_a_folder_is(tmp_path):
    yolo_images(tmp_path)
    write(tmp_path / "classes.txt", "cat\ndog")
    write(tmp_path / "._a.jpg")
    write(tmp_path / "a.xml", voc_xml([]))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "b.jpg").rename(tmp_path / "b.JPG")
    assert_is_the_sample(load_dataset(tmp_path))


def test_a_photograph_called_test_is_not_a_split(tmp_path):
    write_image(tmp_path / "test.jpg")
    write(tmp_path / "test.txt", "0 .5 .5 .5 .5")
    assert list_splits(tmp_path) == []


def test_roboflow_and_cvat_paths_that_their_archives_lack(tmp_path):
    yolo_images(tmp_path / "r" / "train" / "images", tmp_path / "r" / "train" / "labels")
    write(tmp_path / "r" / "data.yaml", "train: ../train/images\nnc: 2\nnames: ['cat', 'dog']")
    assert_is_the_sample(load_dataset(tmp_path / "r"))
    cvat = samples.data_file(tmp_path / "c").rename(tmp_path / "c" / "data" / "obj.data").parent
    assert_is_the_sample(load_dataset(cvat.rename(tmp_path / "export")))


def test_a_list_written_on_windows(tmp_path):
    samples.yolo_folder(tmp_path)
    assert_is_the_sample(load_dataset(write(tmp_path / "l.txt", 'images\\a.jpg\n"images\\b.jpg"\n.\\images\\c.jpg')))


def test_darknets_difficult_list(tmp_path):
    path = samples.data_file(tmp_path)
    write(tmp_path / "hard" / "c.txt", "1 .5 .5 .5 .5")
    write(tmp_path / "hard.txt", "hard/a.jpg\nhard/b.jpg\nhard/c.jpg")
    write(path, path.read_text() + "difficult = hard.txt")
    assert [sample.ignored.tolist() for sample in load_dataset(path, "valid")] == [[False, False], [False], [True]]


def test_a_data_files_names_outrank_its_count(tmp_path, caplog):
    samples.image_list(tmp_path)
    assert_is_the_sample(load_dataset(write(tmp_path / "x.data", "train=list.txt\nclasses=80\nnames=classes.txt")))
    assert "x.data:2: classes is 80" in caplog.text


def test_yaml_names_stay_text(tmp_path):
    path = write(samples.data_yaml(tmp_path), "train: [images/train]\nnames: [no, 007]")
    assert load_dataset(path).names == ("no", "007")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.data", "train = nowhere.txt", r"x.data:1: train: cannot find nowhere.txt"),
        ("x.data", "names = classes.txt", "no image list"),
        ("x.txt", "images/a.jpg\n0 .5 .5 .1 .1", "x.txt:2: expected the path of an image"),
        ("x.txt", "", "found no images"),
        ("x.yaml", "train: images\nnames: [a", r"x.yaml:2: not valid YAML"),
        ("x.yaml", "train: images\nnames: {0: a, 2: b}", "no gaps"),
        ("x.yaml", "train: images\nnc: 3\nnames: [a, b]", "nc is 3"),
        ("x.yaml", "train: images\nkpt_shape: [17, 2]", "keypoints"),
        ("x.json", '{\n"images": [,', "x.json:2: expected COCO annotations"),
        ("x.json", "[]", "expected COCO annotations"),
    ],
)
def test_a_faulty_description_is_refused(name, text, message, tmp_path):
    samples.image_list(tmp_path)
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path / name, text))


def test_voc_splits_share_their_classes_and_flag_difficult_objects(tmp_path):
    root = samples.voc_folder(tmp_path / "VOCdevkit" / "VOC2007")
    write(root / "Annotations" / "b.xml", voc_xml([("dog", (0, 0, 1, 1), True)], size=(0, 0)))
    write(root / "ImageSets" / "Main" / "val.txt", "b")
    write(root / "ImageSets" / "Main" / "dog_val.txt", "b 1")
    assert list_splits(tmp_path) == ["train", "val"]
    dataset = load_dataset(tmp_path, "val")
    assert (dataset.names, dataset[0].class_ids.tolist(), dataset[0].ignored.tolist()) == (NAMES, [1], [True])
    np.testing.assert_allclose(dataset[0].boxes, [[0, 0, 1 / 40, 1 / 20]])  # xmin = xmax is one pixel wide


def test_voc_parts_are_not_objects(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    file = samples.voc_folder(tmp_path) / "Annotations" / "b.xml"
    write(file, file.read_text().replace("<object>", f"<object>{part}"))
    assert_is_the_sample(load_dataset(tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmin>21<", "<xmin>21,5<", "a.xml:4: xmin.* must be numbers"),
        ("<xmin>21<", "<xmin>90<", "a.xml:4: the box has a negative width"),
        ("<name>dog</name>", "", "a.xml:4: the object needs a <name>"),
        ("</size>", "", "a.xml:5: not valid XML"),
        ("<width>40", "<width>10", "a.xml:4: the box lies outside"),
    ],
)
def test_voc_faults_have_a_line(old, new, message, tmp_path):
    file = samples.voc_folder(tmp_path) / "Annotations" / "a.xml"
    write(file, file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path).verify()


def test_coco_crowds_and_every_faulty_annotation(tmp_path):
    path = samples.coco_file(tmp_path)
    document = json.loads(path.read_text())
    first, second, third = document["annotations"]
    first["iscrowd"] = 1
    assert load_dataset(write(path, json.dumps(document)))[0].ignored.tolist() == [True, False]
    second["category_id"], third["bbox"] = 4, [1, 2]
    with pytest.raises(InputError, match=r"(?s)annotations\[1\].*annotations\[2\]"):
        load_dataset(write(path, json.dumps(document))).verify()


def test_a_test_folder_does_not_hide_the_labelled_images_around_it(tmp_path):
    samples.yolo_folder(tmp_path)
    write_image(tmp_path / "test" / "z.jpg")
    assert list_splits(tmp_path) == ["train", "test"]
    assert_is_the_sample(load_dataset(tmp_path))


@pytest.mark.parametrize("voc", [False, True])
def test_pictures_that_detect_drew_are_not_part_of_the_dataset(voc, cli, tmp_path):
    root = tmp_path / "set"
    if voc:
        flat_voc(root)
    else:
        samples.yolo_folder(root)
    assert cli("detect", write_model(tmp_path), root, "--out", root / "detections").status == 0
    dataset = load_dataset(root)
    assert_is_the_sample(dataset)
    assert not any(sample.path.parent.name == "detections" for sample in dataset)


def flat_voc(folder):
    for stem, objects in OBJECTS.items():
        write_image(folder / f"{stem}.jpg")
        write(folder / f"{stem}.xml", voc_xml([(NAMES[c], box, False) for c, box in objects]))


def test_voc_in_a_folder_for_each_split_shares_its_classes(tmp_path):
    flat_voc(tmp_path / "train")
    write(tmp_path / "valid" / "z.xml", voc_xml([("dog", (0, 0, 5, 5), False)]))
    assert_is_the_sample(load_dataset(tmp_path))
    assert load_dataset(tmp_path, "val")[0].class_ids.tolist() == [1]


def test_a_coco_folder_is_divided_by_its_files(tmp_path):
    file = samples.coco_file(tmp_path)
    write(file.with_name("instances_train2017.json"), "never opened")
    assert (list_splits(tmp_path), validation_split(tmp_path)) == (["train2017", "val2017"], "val2017")
    assert_is_the_sample(load_dataset(tmp_path, "val"))
    file.rename(tmp_path / "val2017" / "_annotations.coco.json")
    assert_is_the_sample(load_dataset(tmp_path, "val"))


def test_coco_ids_and_numbers_written_as_text(tmp_path):
    path = samples.coco_file(tmp_path)
    document = json.loads(path.read_text())
    for annotation in document["annotations"]:
        annotation.update({key: str(annotation[key]) for key in ("image_id", "category_id", "area", "iscrowd")})
        annotation["bbox"] = list(map(str, annotation["bbox"]))
    document["categories"][0]["name"] = " dog "
    assert_is_the_sample(load_dataset(write(path, json.dumps(document))))


def test_an_accent_typed_in_two_ways_is_one_voc_class(tmp_path):
    write(tmp_path / "a.xml", voc_xml([(name, (0, 0, 5, 5), False) for name in ("caf\u00e9", "cafe\u0301")]))
    assert load_dataset(tmp_path).names == ("caf\u00e9",)


def test_voc_lines_count_blank_lines_and_comments(tmp_path):
    text = "\r\n<!-- <object>\r\n -->" + voc_xml([("cat", (9, 0, 5, 5), False)])
    for written, line in ((text, 5), (text.replace("</size>", ""), 6)):
        with pytest.raises(InputError, match=f"a.xml:{line}:"):
            load_dataset(write(tmp_path / "a.xml", written).parent).verify()


def test_quoted_paths_and_upper_case_label_files(tmp_path):
    path = samples.data_file(tmp_path)
    write(path, path.read_text().replace("data/train.txt", '"data/train.txt"'))
    (tmp_path / "data/obj/a.txt").rename(tmp_path / "data/obj/a.TXT")
    assert_is_the_sample(load_dataset(path))


def test_a_list_from_another_machine_is_blamed(tmp_path):
    with pytest.raises(InputError, match=r"nor is there an image .*elsewhere.a\.jpg, so correct the paths"):
        load_dataset(write(tmp_path / "list.txt", "/elsewhere/a.jpg")).verify(images=False)
