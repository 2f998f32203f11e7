"""Pairing VOC's XML files with their images, wherever in a folder a tool has put them."""

# Paths are strings here for speed, as in paths.py.
# ruff: noqa: PTH118, PTH119, PTH120, PTH206

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from yolo_engine.data.limits import MAX_SMALL_FILE
from yolo_engine.data.paths import is_image, originals, without_suffix
from yolo_engine.data.xml_files import parse_xml
from yolo_engine.errors import InputError

_IMAGE_FOLDERS = {"jpegimages", "images", "imgs", "img", "data"}
_FOLDERS_OF_A_KIND = {*_IMAGE_FOLDERS, "annotations", "labels", "xml", "xmls"}


class Pair(NamedTuple):
    key: str  # the path below the dataset's folder, less its suffix and folders such as `Annotations`
    image: str
    xml: str | None
    has_image: bool = True


def pair_files(root: str, xml_files: Sequence[str], files: Sequence[str]) -> list[Pair]:
    """A pair for each XML file, and one for each image among theirs that has none, in the order of their keys.

    An XML file's image has its key, or else is the only one left of its name or of the name in its <filename>.
    """
    images = _Images(root, files)
    keys = {file: _key(root, without_suffix(file)) for file in xml_files}
    found = {file: _one_of(images.by_key.get(key, ()), file) for file, key in keys.items()}
    taken = set(found.values())
    for file in [file for file, image in found.items() if not image] if images.by_key else ():
        found[file] = images.named(os.path.basename(keys[file]), file, taken)
        found[file] = found[file] or images.named(without_suffix(_stated_name(file)), file, taken)
        taken.add(found[file])
    owners: dict[str, str] = {}
    for file, key in keys.items():
        if (first := owners.setdefault(found[file] or key, file)) != file:
            raise InputError(f"{first} and {file} label one image; remove one of them")

    folder = next(filter(os.path.isdir, (os.path.join(root, name) for name in ("JPEGImages", "images"))), root)
    pairs = [
        Pair(keys[file], image or os.path.join(folder, f"{keys[file]}.jpg"), file, image is not None)
        for file, image in found.items()
    ]
    unlabelled = [image for rivals in images.by_key.values() for image in rivals if image not in taken]
    if any(_in_image_folder(root, image) for rivals in images.by_key.values() for image in rivals):
        unlabelled = [image for image in unlabelled if _in_image_folder(root, image)]  # not VOC's masks
    pairs += [Pair(_key(root, image), image, None) for image in originals(unlabelled, lambda image: False)]
    return sorted(pairs, key=lambda pair: pair[:2])


class _Images:
    def __init__(self, root: str, files: Sequence[str]) -> None:
        self._root = root
        self.by_key: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for image in filter(is_image, files):
            self.by_key[key := _key(root, image)].append(image)
            self._by_stem[os.path.basename(key)].append(image)

    def named(self, stem: str, xml: str, taken: set[str | None]) -> str | None:
        rivals = [image for image in self._by_stem.get(stem, ()) if image not in taken]
        return _one_of([image for image in rivals if _in_image_folder(self._root, image)] or rivals, xml)


def _one_of(images: Sequence[str], xml: str) -> str | None:
    """Of several that fit, the one beside the XML, and then the one that it names."""
    if len(images) > 1:
        images = [image for image in images if os.path.dirname(image) == os.path.dirname(xml)] or images
    if len(images) > 1:
        names = (os.path.basename(without_suffix(xml)), _stated_name(xml))
        images = [image for image in images if os.path.basename(image) in names] or images
    if len(images) > 1:
        raise InputError(f"{xml} could label {images[0]} or {images[1]}; rename or remove one of them")
    return next(iter(images), None)


def _stated_name(xml: str) -> str:
    with suppress(InputError):  # reported when its labels are read
        written = parse_xml(xml, MAX_SMALL_FILE, "annotation").findtext("filename", "")
        return written.strip().replace("\\", "/").rpartition("/")[2]
    return ""


def _key(root: str, path: str) -> str:
    *folders, name = path[len(root) :].lstrip(os.sep).split(os.sep)
    kept = [folder for folder in folders if folder.lower() not in _FOLDERS_OF_A_KIND]
    return "/".join([*kept, without_suffix(name) if is_image(name) else name])


def _in_image_folder(root: str, image: str) -> bool:
    return not _IMAGE_FOLDERS.isdisjoint(image[len(root) :].lower().split(os.sep)[:-1])
