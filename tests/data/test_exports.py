"""The sample dataset as labelling tools export it. Each must open from its folder."""

import json
import shutil

import numpy as np
import pytest

from tests.data import samples
from tests.data.samples import NAMES, OBJECTS, voc_xml, write, write_image, yolo_images
from tests.data.test_loading import assert_is_the_sample
from yolo_engine import InputError
from yolo_engine.data import list_splits, load_dataset

BOXES = [(stem, NAMES[class_id], box) for stem, objects in OBJECTS.items() for class_id, box in objects]


def images(folder):
    for stem in OBJECTS:
        write_image(folder / f"{stem}.jpg")


def voc(xml_folder, image_folder):
    images(image_folder)
    for stem, objects in OBJECTS.items():
        write(xml_folder / f"{stem}.xml", voc_xml([(NAMES[class_id], box, False) for class_id, box in objects]))


def coco(file, image_folder, prefix="", **image_fields):
    document = json.loads(samples.coco_file(scratch := file.parent / "scratch").read_text())
    shutil.rmtree(scratch)
    images(image_folder)
    for image in document["images"]:
        image.update(image_fields, file_name=prefix + image["file_name"])
    document["annotations"][0]["area"] = float("nan")
    write(file, json.dumps(document))


def createml(stem):
    def centred(x1, y1, x2, y2):
        return {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}

    boxes = [{"label": NAMES[class_id], "coordinates": centred(*box)} for class_id, box in OBJECTS[stem]]
    return {"image": f"{stem}.jpg", "annotations": boxes}


def cvat_xml(shapes, subset=""):
    labels = "<label><name>cat</name></label><label><name>dog</name></label>"
    rows = (
        f'<image name="{stem}.jpg" subset="{subset}" width="40" height="20">{shapes(stem)}</image>' for stem in OBJECTS
    )
    return f"<annotations><meta><job><labels>{labels}</labels></job></meta>{''.join(rows)}</annotations>"


def cvat_boxes(stem):
    form = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    return "".join(form.format(NAMES[class_id], *box) for class_id, box in OBJECTS[stem]) + '<tag label="day"/>'


def cvat_darknet(root):
    yolo_images(root / "obj_Train_data")
    write(root / "Train.txt", "".join(f"data/obj_Train_data/{stem}.jpg\n" for stem in OBJECTS))
    write(root / "obj.names", "cat\ndog")
    write(root / "obj.data", "classes = 2\nTrain = data/Train.txt\nnames = data/obj.names\nbackup = backup/")


def cvat_ultralytics(root):
    yolo_images(root / "images/default", root / "labels/default")
    write(root / "default.txt", "".join(f"data/images/default/{stem}.jpg\n" for stem in OBJECTS))
    write(root / "data.yaml", "default: default.txt\nnames:\n  0: cat\n  1: dog\npath: .")


def cvat_voc(root):
    voc(root / "Annotations/job", root / "JPEGImages/job")
    write(root / "ImageSets/Main/default.txt", "job/a\njob/b\njob/c")
    write(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\ndog:4,5,6::")


def cvat_coco(root):
    coco(root / "annotations/instances_my_job.json", root / "images/my_job")


def cvat_task(root):
    images(root / "images")
    write(root / "annotations.xml", cvat_xml(cvat_boxes))


def cvat_project(root):
    images(root / "images/Train")
    write(root / "annotations.xml", cvat_xml(cvat_boxes, "Train"))


def roboflow_darknet(root):
    yolo_images(root / "train")
    write(root / "train/_darknet.labels", "cat\ndog")


def roboflow_csv(root):
    images(root / "train")
    rows = "".join(f"{stem}.jpg,40,20,{name},{','.join(map(str, box))}\n" for stem, name, box in BOXES)
    write(root / "train/_annotations.csv", f"filename,width,height,class,xmin,ymin,xmax,ymax\n\n{rows}c.jpg,40,20,,,,,")


def roboflow_createml(root):
    images(root / "train")
    write(root / "train/_annotations.createml.json", json.dumps(list(map(createml, OBJECTS))))


def label_studio_yolo(root):
    write(samples.yolo_folder(root) / "notes.json", json.dumps({"categories": [{"id": 0, "name": "cat"}], "info": {}}))


def label_studio_coco(root):
    coco(root / "result.json", root / "images", "/data/upload/3/", width=None, height=None)


def vott_voc(root):
    voc(root / "Annotations", root / "JPEGImages")
    write(root / "ImageSets/Main/cat_train.txt", "a.jpg 1\nb.jpg -1")
    write(root / "ImageSets/Main/dog_train.txt", "a.jpg 1\nc.jpg -1")
    write(root / "ImageSets/Main/cat_val.txt", "")


def vott_json(root):
    def region(class_id, box):
        sides = {"left": box[0], "top": box[1], "width": box[2] - box[0], "height": box[3] - box[1]}
        return {"tags": [NAMES[class_id]], "boundingBox": sides}

    images(root)
    assets = {
        stem: {
            "asset": {"name": f"{stem}.jpg", "size": {"width": 40, "height": 20}},
            "regions": [region(*row) for row in rows],
        }
        for stem, rows in OBJECTS.items()
    }
    write(root / "pets-export.json", json.dumps({"tags": [{"name": name} for name in NAMES], "assets": assets}))


def fiftyone_darknet(root):
    yolo_images(root / "data")
    write(root / "images.txt", "data/a.jpg\ndata/b.jpg\ndata/c.jpg")
    write(root / "obj.names", "cat\ndog")


def fiftyone_voc(root):
    voc(root / "labels", root / "data")


def fiftyone_coco(root):
    coco(root / "validation/labels.json", root / "validation/data")


def labelimg_yolo(root):
    yolo_images(root / "Images", root / "Labels")
    write(root / "Labels/classes.txt", "cat\ndog")


def labelimg_createml(root):
    images(root)
    for stem in OBJECTS:
        write(root / f"{stem}.json", json.dumps([createml(stem)]))


def yaml_with_names_alone(root):
    yolo_images(root / "images/train", root / "labels/train")
    write(root / "pets.yml", "names: [cat, dog]")


def yaml_of_images(root):
    yolo_images(root / "images", root / "labels")
    write(root / "data.yaml", "train: [images/a.jpg, images/b.jpg, images/c.jpg]\nnames: [cat, dog]")


EXPORTS = [
    *(cvat_darknet, cvat_ultralytics, cvat_voc, cvat_coco, cvat_task, cvat_project),
    *(roboflow_darknet, roboflow_csv, roboflow_createml, label_studio_yolo, label_studio_coco, vott_voc, vott_json),
    *(fiftyone_darknet, fiftyone_voc, fiftyone_coco, labelimg_yolo, labelimg_createml),
    *(yaml_with_names_alone, yaml_of_images),
]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_opens_also_from_the_folder_it_was_unpacked_in(export, tmp_path, caplog):
    export(tmp_path / "export")
    assert_is_the_sample(load_dataset(tmp_path / "export"))
    assert_is_the_sample(load_dataset(tmp_path))
    assert not caplog.text


def test_vott_never_validates_on_an_image_that_it_trains_on(tmp_path):
    vott_voc(tmp_path)
    write(tmp_path / "ImageSets/Main/dog_train.txt", "a.jpg 1")
    write(tmp_path / "ImageSets/Main/dog_val.txt", "b.jpg 1\nc.jpg -1")
    assert list_splits(tmp_path) == ["train", "val"]
    assert load_dataset(tmp_path, "val").paths == [str(tmp_path / "JPEGImages/c.jpg")]


@pytest.mark.parametrize(
    "shape",
    [
        'polygon points="16,2;24,9;20,18"',
        'box xtl="12" ytl="6" xbr="28" ybr="14" rotation="90"',
        'ellipse cx="20" cy="10" rx="4" ry="8"',
        'mask left="16" top="2" width="8" height="16" rle="1"',
    ],
)
def test_a_cvat_shape_gives_its_enclosing_box(shape, tmp_path):
    dataset = load_dataset(write(tmp_path / "a.xml", cvat_xml(lambda stem: f'<{shape} label="dog"/>')))
    np.testing.assert_allclose(dataset[0].boxes, [[0.4, 0.1, 0.6, 0.9]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", cvat_xml(lambda stem: '<points label="dog" points="1,2"/>'), "shape 1 of a.jpg: expected"),
        ("a.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("a.csv", "image,label\na.jpg,cat", "expected a header"),
        ("a.csv", "image;xmin;ymin;xmax;ymax;label\na.jpg;1,5;2;3;4;cat", "a.csv:2: corners must be numbers"),
    ],
)
def test_an_export_that_holds_no_boxes_is_refused(name, text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("encoding", "name"), [("GBK", "猫"), ("Shift_JIS", "ねこ"), ("utf-16", "кот"), ("latin-1", "é")]
)
def test_xml_is_read_in_the_encoding_that_it_declares_and_in_no_other(encoding, name, tmp_path):
    text = voc_xml([(name, (0, 0, 5, 5), False)])
    write(tmp_path / "a.xml", f"<?xml version='1.0' encoding='{encoding}'?>{text}".encode(encoding))
    assert load_dataset(tmp_path).names == (name,)
    write(tmp_path / "a.xml", voc_xml([("杯子", (0, 0, 5, 5), False)]).encode("gbk"))
    with pytest.raises(InputError, match="declare its encoding"):
        load_dataset(tmp_path).verify(images=False)
