"""VoTT's own JSON export."""

from pathlib import Path

from msgspec import Struct

from yolo_engine.data.annotation_files import annotation_files
from yolo_engine.data.dataset import Splits
from yolo_engine.data.json_files import parse_json, read_json_text
from yolo_engine.data.named_boxes import ListedImage, Listing, NamedBox, listed_splits
from yolo_engine.data.paths import Location
from yolo_engine.errors import InputError


class _Rectangle(Struct):
    left: float
    top: float
    width: float
    height: float


class _Region(Struct, rename="camel"):
    tags: list[str]
    bounding_box: _Rectangle


class _Named(Struct):
    """A tag or an image."""

    name: str
    size: dict[str, float] = {}


class _Asset(Struct):
    asset: _Named
    regions: list[_Region]


class _Project(Struct):
    tags: list[_Named]
    assets: dict[str, _Asset]


def find_splits(location: Location) -> Splits:
    return listed_splits(location, "vott", annotation_files(location, ".json", b'"assets"', b'"boundingBox"'), _parse)


def _parse(file: Path) -> Listing:
    project, images = parse_json(read_json_text(file), _Project, "a VoTT export", file), []
    for entry in project.assets.values():
        images.append(
            image := ListedImage(entry.asset.name, (entry.asset.size.get("width"), entry.asset.size.get("height")))
        )
        for number, region in enumerate(entry.regions, 1):
            box, where = region.bounding_box, f"{file}: region {number} of {image.path}"
            if not region.tags:
                raise InputError(f"{where}: has no tag; give it one or delete it")
            corners = box.left, box.top, box.left + box.width, box.top + box.height
            image.boxes += [NamedBox(tag, corners, where) for tag in region.tags]
    return Listing(images, [tag.name for tag in project.tags])
