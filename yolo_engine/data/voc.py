"""PASCAL VOC folders: Annotations, JPEGImages and ImageSets/Main."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from yolo_engine.darknet import read_names
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.labels import LabelCollector, Labels, Problem
from yolo_engine.data.limits import MAX_SMALL_FILE, refuse_large
from yolo_engine.data.paths import images_under, is_image, names_file_in, numbered_lines, split_folders, visible
from yolo_engine.errors import InputError
from yolo_engine.media.images import image_size
from yolo_engine.progress import track

_XML = "*.[xX][mM][lL]"
_LONGEST_SIDE = 1e9
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_PER_CLASS_LIST = re.compile(r".+_(train|val|trainval|test)")  # the devkit has these for each class


class _Object(NamedTuple):
    image: int
    place: int
    name: str
    box: tuple[float, float, float, float]
    difficult: bool


def folder_splits(folder: Path) -> Splits:
    """By the lists in ImageSets/Main, or by subfolders such as `train` that hold XML. Nothing if there is no XML."""
    if root := _find_root(folder):
        lists = visible(root / "ImageSets" / "Main", "*.txt")
        whole = [file for file in lists if not _PER_CLASS_LIST.fullmatch(file.stem)] or lists
        return {file.stem: partial(_open, root, file) for file in whole} or {None: partial(_open, root, None)}
    roots = [place for place in split_folders(folder) if _annotation_folder(place)]
    return {place.name: partial(_open, place, None, roots) for place in roots}


def _find_root(folder: Path) -> Path | None:
    """The folder that holds the XML: `folder`, or the one year in a VOCdevkit. None if this is no VOC folder."""
    if _annotation_folder(folder):
        return folder
    years = [year for year in (*visible(folder, "VOC*"), *visible(folder, "VOCdevkit/*")) if _annotation_folder(year)]
    if len(years) > 1:
        raise InputError(f"{folder} holds several VOC sets; name one of {', '.join(map(str, years))}")
    return years[0] if years else None


def _annotation_folder(root: Path) -> Path | None:
    """`Annotations`, or the folder itself, where labelImg leaves XML, unless more of its images have YOLO labels."""
    for place in (root / "Annotations", root / "annotations"):
        if any(place.glob(_XML)):
            return place
    xml = {file.stem for file in visible(root, _XML)}
    if not xml or (root / "labels").is_dir():
        return None
    images = {file.stem for file in root.iterdir() if is_image(file.name)}
    yolo = {file.stem for file in root.glob("*.txt")}
    return root if len(images & xml) >= len(images & yolo) else None


def _xml_files(root: Path) -> list[Path]:
    return visible(_annotation_folder(root) or root, _XML)


def _open(root: Path, listing: Path | None, siblings: Sequence[Path] = ()) -> Dataset:
    """`siblings` are all the splits' folders, where each has its own."""
    annotations = {file.stem: file for file in _xml_files(root)}
    folder = next((place for place in (root / "JPEGImages", root / "images") if place.is_dir()), root).absolute()
    found = images_under(folder, lambda image: Path(image).stem in annotations)
    deepest_first = sorted(found, key=lambda image: -image.count(os.sep))  # so that a copy in a subfolder never wins
    images = {Path(image).stem: image for image in deepest_first}
    if listing:
        stems = [Path(line).stem if is_image(line) else line for _, line in numbered_lines(listing)]
    else:
        stems = sorted(annotations.keys() | images.keys())
    if not stems:
        raise InputError(f"{listing}: lists no images")
    paths = [images.get(stem) or str(folder / f"{stem}.jpg") for stem in stems]
    others = [annotations[stem] for stem in annotations.keys() - set(stems)]
    others += [file for sibling in siblings if sibling != root for file in _xml_files(sibling)]
    names_file = names_file_in(root.parent, root) if siblings else names_file_in(root)
    reader = partial(_read, paths, [annotations.get(stem) for stem in stems], others, names_file)
    return Dataset(root, "voc", paths, reader, [file for file in (listing, names_file) if file] + others)


def _read(
    images: Sequence[str], files: Sequence[Path | None], others: Sequence[Path], names_file: Path | None
) -> Labels:
    """With no names file the classes are those of all the annotations, sorted, so that every split agrees."""
    collector, objects = LabelCollector(len(images)), []
    for index, file in enumerate(track(files, "Reading labels")):
        if file is None:
            collector.missing.append(images[index])
            continue
        collector.files.append(str(file))
        try:
            objects += _read_file(file, images[index], index, collector)
        except InputError as error:
            collector.problems.append(Problem.from_error(error, str(file)))

    names = read_names(names_file) if names_file else sorted({found.name for found in objects} | _names_in(others))
    class_ids, locate = {_composed(name): number for number, name in enumerate(names)}, partial(_locate, files)
    for image, place, name, box, difficult in objects:
        if name in class_ids:
            collector.add(image, place, class_ids[name], box, difficult)
        else:
            collector.problems.append(Problem(locate(image, place), f"class {name!r} is not in {names_file}; add it"))
    return collector.finish(names, locate)


def _read_file(file: Path, image: str, index: int, collector: LabelCollector) -> list[_Object]:
    root = _parse(file)
    collector.image_sizes[index] = _size(root, image)
    elements, objects = root.findall("object"), []
    collector.empty += not elements
    for place, element in enumerate(elements):
        try:
            objects.append(_Object(index, place, *_read_object(element)))
        except InputError as error:
            collector.problems.append(Problem(_line_of(file, place), str(error)))
    return objects


def _read_object(element: ElementTree.Element) -> tuple[str, tuple[float, float, float, float], bool]:
    name, box = _name(element), element.find("bndbox")
    if not name or box is None:
        raise InputError("the object needs a <name> and a <bndbox>")
    written = [box.findtext(corner, "") for corner in _CORNERS]
    try:
        left, top, right, bottom = map(float, written)
    except ValueError:
        raise InputError(f"{', '.join(_CORNERS)} must be numbers, with points for decimals; found {written}") from None
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return name, (left - 1, top - 1, right, bottom), difficult  # VOC's corners are 1-based and inclusive


def _name(element: ElementTree.Element) -> str:
    return _composed(element.findtext("name", "").strip())


def _composed(name: str) -> str:
    """An accent typed in two ways must not make two classes."""
    return unicodedata.normalize("NFC", name)


def _size(root: ElementTree.Element, image: str) -> tuple[float, float]:
    """The stated size or, as some labelling tools leave it at 0, the image's own."""
    with suppress(ValueError):
        width, height = (float(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
        if 1 <= width < _LONGEST_SIDE and 1 <= height < _LONGEST_SIDE:
            return width, height
    if not os.path.isfile(image):  # noqa: PTH113
        raise InputError(f"<size> gives no width and height, and there is no {image} to measure")
    return image_size(image)


def _parse(file: Path) -> ElementTree.Element:
    refuse_large(file, MAX_SMALL_FILE)
    try:
        text = file.read_bytes()
        root = ElementTree.fromstring(text.lstrip() or b"<annotation/>")  # expat allows nothing before <?xml
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count(b"\n", 0, len(text) - len(text.lstrip()))
        raise InputError(f"{file}:{line}: not valid XML: {str(error).partition(': line')[0]}") from None
    except (OSError, ValueError, LookupError) as error:  # the last two come of an encoding that expat lacks
        raise InputError(f"{file}: cannot be read: {error}") from None
    if root.tag != "annotation":
        raise InputError(f"{file}: expected a VOC <annotation>, found <{root.tag}>")
    return root


def _names_in(files: Sequence[Path]) -> set[str]:
    names: set[str] = set()
    for file in track(files, "Reading class names"):
        with suppress(InputError):  # the split that holds the file reports it
            names.update(map(_name, _parse(file).findall("object")))
    return names - {""}


def _locate(files: Sequence[Path | None], image: int, place: int) -> str:
    return _line_of(Path(str(files[image])), place)


def _line_of(file: Path, place: int) -> str:
    """The file and line of the object at `place`. ElementTree keeps no positions, so look in the text."""
    lines = _object_lines(file, file.stat().st_mtime_ns)
    return f"{file}:{lines[place]}" if place < len(lines) else str(file)


@lru_cache(maxsize=1)  # one file may have thousands of faults
def _object_lines(file: Path, version: int) -> list[int]:
    line, lines = 1, []
    for found in re.finditer(rb"<!--.*?-->|\r\n?|\n|(<object(?=[\s>/]))", file.read_bytes(), re.DOTALL):
        if found[1]:
            lines.append(line)
        line += len((found[0] + b".").splitlines()) - 1
    return lines
