"""CVAT for images: one XML file that lists every image with its shapes."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from yolo_engine.data.annotation_files import annotation_files
from yolo_engine.data.dataset import Splits
from yolo_engine.data.limits import MAX_LARGE_FILE
from yolo_engine.data.named_boxes import ListedImage, Listing, NamedBox, enclosing_box, listed_splits
from yolo_engine.data.paths import Location
from yolo_engine.data.xml_files import parse_xml
from yolo_engine.errors import InputError


def find_splits(location: Location) -> Splits:
    return listed_splits(location, "cvat", annotation_files(location, ".xml", b"<annotations"), _parse)


def _parse(file: Path) -> Listing:
    root, images = parse_xml(file, MAX_LARGE_FILE, "annotations"), []
    if root.find("track") is not None:
        raise InputError(f"{file}: holds the tracks of a video; export it as `CVAT for images`")
    for element in root.findall("image"):
        size = element.get("width"), element.get("height")
        images.append(image := ListedImage(element.get("name", ""), size, split=element.get("subset") or None))
        for number, shape in enumerate((shape for shape in element if shape.tag != "tag"), 1):
            where = f"{file}: shape {number} of {image.path}"
            try:
                image.boxes.append(NamedBox(shape.attrib["label"], _corners(shape), where))
            except KeyError, ValueError:
                raise InputError(f"{where}: expected a labelled box, polygon, ellipse or mask") from None
    return Listing(
        images, [label.findtext("name", "") for label in root.iterfind("meta/*/labels/label") if _boxed(label)]
    )


def _boxed(label: Element) -> bool:
    return label.findtext("type") != "tag"


def _corners(shape: Element) -> Sequence[float]:
    """The upright box that encloses a shape."""

    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        return enclosing_box(tuple(map(float, point.split(","))) for point in shape.attrib["points"].split(";"))
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(float(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    else:
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, rx, ry = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
        across, down = rx * cos + ry * sin, rx * sin + ry * cos
    return x - across, y - down, x + across, y + down
