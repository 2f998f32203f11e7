"""One small dataset, written in each form."""

import json
import tarfile
from pathlib import Path

from PIL import Image

NAMES = ("cat", "dog")
WIDTH, HEIGHT = 40, 20
OBJECTS = {"a": [(0, (4, 2, 20, 10)), (1, (20, 10, 40, 20))], "b": [(1, (0, 0, 10, 5))], "c": []}  # pixel corners


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_image(path, size=(WIDTH, HEIGHT), **options):
    Image.new("RGB", size).save(write(path), **options)
    return path


def yolo_images(images, labels=None):
    for stem, objects in OBJECTS.items():
        write_image(images / f"{stem}.jpg")
        rows = [
            f"{c} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for c, (x1, y1, x2, y2) in objects
        ]
        write((labels or images) / f"{stem}.txt", "".join(rows))


def yolo_folder(root):
    yolo_images(root / "images", root / "labels")
    write(root / "classes.txt", "cat\ndog\n")
    return root


def image_list(root):
    yolo_folder(root)
    return write(root / "list.txt", "".join(f"images/{stem}.jpg\n" for stem in OBJECTS))


def data_file(root):
    yolo_images(root / "data" / "obj")
    write(root / "data" / "obj.names", "cat\ndog\n")
    write(root / "data" / "train.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in OBJECTS))
    text = "classes = 2\ntrain = data/train.txt\nvalid = data/train.txt\nnames = data/obj.names\nbackup = backup/\n"
    return write(root / "cfg" / "obj.data", text)


def data_yaml(root):
    yolo_images(root / "images" / "train", root / "labels" / "train")
    return write(
        root / "data.yaml", "path: .\ntrain: images/train\nval: images/train\ntest:\nnames:\n  0: cat\n  1: dog\n"
    )


def voc_xml(objects, size=(WIDTH, HEIGHT)):
    """Objects are (name, corners, difficult), one to a line from line 3."""
    rows = [
        f"<object><name>{name}</name><difficult>{int(difficult)}</difficult><bndbox><xmin>{x1 + 1}</xmin>"
        f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2), difficult in objects
    ]
    return (
        f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{''.join(rows)}</annotation>\n"
    )


def voc_folder(root):
    for stem, objects in OBJECTS.items():
        write_image(root / "JPEGImages" / f"{stem}.jpg")
        write(root / "Annotations" / f"{stem}.xml", voc_xml([(NAMES[c], box, False) for c, box in objects]))
    for split in ("train", "val"):
        write(root / "ImageSets" / "Main" / f"{split}.txt", "a\nb\nc\n")
    return root


def coco_file(root):
    images, annotations = [], []
    for image_id, (stem, objects) in zip((5, 17, 300), OBJECTS.items(), strict=True):
        write_image(root / "val2017" / f"{stem}.jpg")
        images.append({"id": image_id, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT})
        for c, (x1, y1, x2, y2) in objects:
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, "category_id": (3, 18)[c], **box})
    categories = [{"id": 18, "name": "dog"}, {"id": 3, "name": "cat"}]
    document = {"images": images[::-1], "categories": categories, "annotations": annotations}
    return write(root / "annotations" / "instances_val2017.json", json.dumps(document, indent=1))


FORMS = [yolo_folder, image_list, data_file, data_yaml, voc_folder, coco_file]


def unpack(archive, tmp_path_factory):
    """Unpack once in a session."""
    folder = tmp_path_factory.getbasetemp() / archive.name.partition(".")[0]
    if not folder.exists():
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
    return folder


def labelled(image, rows="0 .5 .5 .2 .2"):
    """An image with its YOLO labels, in `labels` if it lies in `images`."""
    write(Path(str(image).replace("/images/", "/labels/")).with_suffix(".txt"), rows)
    return write_image(image)
