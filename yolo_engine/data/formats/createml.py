"""Create ML's JSON, which labelImg writes for each image and Roboflow for each split."""

from pathlib import Path

from msgspec import Struct

from yolo_engine.data.annotation_files import annotation_files
from yolo_engine.data.dataset import Splits
from yolo_engine.data.json_files import parse_json, read_json_text
from yolo_engine.data.named_boxes import ListedImage, Listing, NamedBox, listed_splits
from yolo_engine.data.paths import Location


class _Coordinates(Struct):
    x: float  # of the centre
    y: float
    width: float
    height: float

    def corners(self) -> tuple[float, float, float, float]:
        return self.x - self.width / 2, self.y - self.height / 2, self.x + self.width / 2, self.y + self.height / 2


class _Annotation(Struct):
    label: str
    coordinates: _Coordinates


class _Image(Struct):
    image: str
    annotations: list[_Annotation]


def find_splits(location: Location) -> Splits:
    if not annotation_files(location, ".json", b'"coordinates"', b'"annotations"', b'"image"'):
        return {}
    files = annotation_files(location, ".json", b'"annotations"', b'"image"')  # also those with no box
    return listed_splits(location, "createml", files, _parse)


def _parse(file: Path) -> Listing:
    images = []
    for entry in parse_json(read_json_text(file), list[_Image], "Create ML annotations", file):
        images.append(image := ListedImage(entry.image))
        for number, box in enumerate(entry.annotations, 1):
            image.boxes.append(NamedBox(box.label, box.coordinates.corners(), f"{file}: box {number} of {entry.image}"))
    return Listing(images)
