"""PASCAL VOC: an XML file for each image, and lists of the splits in ImageSets/Main."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from yolo_engine.data.class_lists import class_list_near
from yolo_engine.data.classes import join_spellings, match_names
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.descriptions import ClassList
from yolo_engine.data.formats.voc_pairs import Pair, pair_files
from yolo_engine.data.label_files import find_label, holds_labels, loose_stem
from yolo_engine.data.labels import LabelCollector, Labels
from yolo_engine.data.limits import MAX_SMALL_FILE
from yolo_engine.data.named_boxes import class_name, stated_or_measured
from yolo_engine.data.paths import Location, is_image, numbered_lines, visible, without_suffix
from yolo_engine.data.problems import Problem
from yolo_engine.data.splits import split_role
from yolo_engine.data.xml_files import parse_xml
from yolo_engine.errors import InputError
from yolo_engine.progress import track

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAG = re.compile(r"\s+(-1|0|1)$")  # in a list for one class: whether the image shows it


class _Object(NamedTuple):
    image: int
    place: int
    name: str
    box: tuple[float, float, float, float]
    difficult: bool


def find_splits(location: Location) -> Splits:
    """By the lists in ImageSets/Main, or by folders such as `train`. Nothing unless most labels are VOC's."""
    if location.suffix is not None or not (xml_files := _xml_files(location)):
        return {}
    years = [year for pattern in ("VOC*", "VOCdevkit/*") for year in visible(location.path, pattern) if _is_year(year)]
    if years and not _is_year(location.path):
        if len(years) > 1:
            raise InputError(f"{location.path} holds several VOC sets; name one of {', '.join(map(str, years))}")
        return find_splits(Location(years[0]))
    root = location.path
    top = os.path.abspath(root)  # noqa: PTH100
    own, files = _own_files(top, xml_files, location.files)
    pairs = pair_files(top, own, files)
    beside = sorted(set(xml_files) - set(own))
    if lists := _split_lists(root):
        return {name: partial(_open_listed, root, pairs, beside, lists, name) for name in lists}
    parts = defaultdict(list)
    for pair in pairs:
        parts[next(filter(split_role, pair.key.split("/")[:-1]), None)].append(pair)
    rest = parts.pop(None, [])
    if not parts:
        return {None: partial(_open, root, pairs, pairs, beside)}
    if any(pair.xml for pair in rest) and all(split_role(str(name)) in ("val", "test") for name in parts):
        parts, rest = defaultdict(list, {"train": rest, **parts}), []  # a `test` folder must not hide the others
    unused = [*beside, *(pair.xml for pair in rest if pair.xml)]
    return {name: partial(_open, root, part, pairs, unused) for name, part in parts.items()}


def _xml_files(location: Location) -> list[str]:
    """The folder's VOC files. None if it has no `Annotations`, and its images mostly have YOLO labels."""
    if not any(map(_is_voc, files := location.by_suffix[".xml"])):
        return []
    images, inside = list(filter(is_image, location.files)), _inside(os.path.abspath(location.path), "annotations")  # noqa: PTH100
    stems = set(map(loose_stem, images))
    files = [file for file in files if loose_stem(file) in stems or inside(file) or _is_voc(file)]
    if any(map(inside, files)):
        return files
    yolo = list(filter(None, map(find_label, images)))
    converted = any(f"{os.sep}labels{os.sep}" in label for label in yolo)  # into a folder of their own
    return files if len(files) >= len(yolo) + converted else []


def _own_files(top: str, xml_files: Sequence[str], files: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """With `Annotations` and a folder of images, only what is in those: the rest may be backups or other datasets."""
    in_images = _inside(top, "jpegimages", "images")
    own, images = list(filter(_inside(top, "annotations"), xml_files)), list(filter(in_images, files))
    stems = set(map(loose_stem, own))
    if not own:
        return xml_files, files
    return own + [file for file in xml_files if in_images(file) and loose_stem(file) not in stems], images or files


def _inside(top: str, *folders: str) -> Callable[[str], bool]:
    starts = tuple(f"{top}{os.sep}{folder}{os.sep}".lower() for folder in folders)
    return lambda file: file.lower().startswith(starts)


def _is_voc(file: str) -> bool:
    """Whether it begins as VOC's XML does, or is empty. Zeros are those of UTF-16."""
    with suppress(OSError), Path(file).open("rb") as stream:
        start = stream.read(4096).replace(b"\0", b"")
        return not start.strip() or bool(re.search(rb"<annotation[\s>/]", start))
    return False


def _is_year(folder: Path) -> bool:
    return (folder / "Annotations").is_dir()


def _split_lists(root: Path) -> dict[str, list[Path]]:
    """Each split's list. The devkit also has lists for each class, such as `cat_val`, and VoTT has only those."""
    whole, by_class = {}, defaultdict(list)
    for file in visible(root, "ImageSets/Main/*.txt"):
        split = file.stem.rpartition("_")[2]
        if split != file.stem and split_role(split) and _FLAG.search(next(numbered_lines(file), (0, " 0"))[1]):
            by_class[split].append(file)
        else:
            whole[file.stem] = [file]
    return whole or by_class


def _listed_keys(files: Sequence[Path]) -> list[str]:
    keys: list[str] = []
    for file in files:
        lines = [line.strip('"').replace("\\", "/") for _, line in numbered_lines(file)]
        if "_" in file.stem and all(map(_FLAG.search, lines)):
            lines = [_FLAG.sub("", line).strip('"') for line in lines]
        keys += [without_suffix(line) if is_image(line) or line.lower().endswith(".xml") else line for line in lines]
    return keys if len(files) == 1 else list(dict.fromkeys(keys))


def _open_listed(
    root: Path, pairs: Sequence[Pair], beside: Sequence[str], lists: dict[str, list[Path]], split: str
) -> Dataset:
    by_key, by_stem = {}, defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: pair.xml is not None):
        by_key[pair.key] = pair
    for pair in by_key.values():
        by_stem[pair.key.rpartition("/")[2]].append(pair)

    def find(key: str) -> Pair:
        rivals = [by_key[key]] if key in by_key else by_stem.get(key.rpartition("/")[2], [])
        rivals = [pair for pair in rivals if pair.xml] or rivals
        if len(rivals) > 1:
            raise InputError(f"{lists[split][0]}: {key} could be {rivals[0].key} or {rivals[1].key}; write which")
        return rivals[0] if rivals else Pair(key, str(root.absolute() / "JPEGImages" / f"{key}.jpg"), None, False)

    keys = {name: _listed_keys(files) for name, files in lists.items()}
    own = keys[split]
    if lists[split][0].stem != split and split_role(split) in ("val", "test"):  # VoTT divides each class on its own
        trained = set(keys.get("train", ()))
        own = [key for key in own if key not in trained]
    if not own:
        raise InputError(f"{lists[split][0]}: lists no images")
    listed = {key for each in keys.values() for key in each}
    loose = {pair.key for key in listed - by_key.keys() for pair in by_stem.get(key.rpartition("/")[2], ())}
    unused = (by_key[key].xml for key in sorted(by_key.keys() - listed - loose))
    return _open(root, list(map(find, own)), pairs, [*beside, *filter(None, unused)], lists[split])


def _open(
    root: Path, own: Sequence[Pair], every: Sequence[Pair], unused: list[str], lists: Sequence[Path] = ()
) -> Dataset:
    """`own` are the split's pairs, `every` the whole dataset's, and `unused` the XML of no split."""
    others = sorted({pair.xml for pair in every if pair.xml} - {pair.xml for pair in own if pair.xml})
    classes = class_list_near(root.absolute())
    unmatched = [pair.xml for pair in every if pair.xml and not pair.has_image]
    reader = partial(_read, own, others, unmatched, classes)
    index_files = [*lists, *([classes.file] if classes else []), *map(Path, (*others, *unused))]
    return Dataset(root, "voc", [pair.image for pair in own], reader, index_files, leftovers=unused.copy)


def _read(pairs: Sequence[Pair], others: Sequence[str], unmatched: Sequence[str], classes: ClassList | None) -> Labels:
    """With no names file the classes are those of all the annotations, sorted, so that every split agrees."""
    collector, objects = LabelCollector([pair.image for pair in pairs]), []
    for index, (_, path, file, _) in enumerate(track(pairs, "Reading labels")):
        if file is None:
            collector.missing.append(path)
            if (other := find_label(path)) and holds_labels(other):  # labelImg changes its format at one click
                message = "holds YOLO labels, but the other images have VOC labels; save all in one format"
                collector.problems.append(Problem(other, message))
            continue
        collector.files.append(file)
        try:
            objects += _read_file(file, path, index, collector)
        except InputError as error:
            collector.problems.append(Problem.from_error(error, file))
    collector.absent = sum(bool(pair.xml) and not pair.has_image for pair in pairs)
    if collector.most_are_missing:
        collector.note_unmatched(unmatched, "an image's XML has its name, or gives that name as <filename>")

    used = sorted({found.name for found in objects})
    joined = {} if classes else join_spellings({*used, *_names_in(others)})
    names = list(map(class_name, classes.names)) if classes else sorted(set(joined.values()))
    class_ids = {name: number for number, name in enumerate(names)}
    class_ids |= {name: class_ids[leader] for name, leader in joined.items()}
    class_ids |= {name: match_names([name], names)[0] for name in used if name not in class_ids}
    locate = partial(_locate, [pair.xml for pair in pairs])
    for image, place, name, box, difficult in objects:
        if class_ids[name] >= 0:
            collector.add(image, place, class_ids[name], box, difficult)
        elif classes:
            collector.problems.append(Problem(locate(image, place), f"class {name!r} is not in {classes.file}; add it"))
    return replace(collector.finish(names, locate), spellings=sorted(joined))


def _read_file(file: str, image: str, index: int, collector: LabelCollector) -> list[_Object]:
    root = _parse(file)
    collector.image_sizes[index] = stated_or_measured(root.findtext("size/width"), root.findtext("size/height"), image)
    elements, objects = root.findall("object"), []
    collector.empty += not elements
    for place, element in enumerate(elements):
        try:
            objects.append(_Object(index, place, *_read_object(element)))
        except InputError as error:
            collector.problems.append(Problem(_line_of(Path(file), place), str(error)))
    return objects


def _read_object(element: ElementTree.Element) -> tuple[str, tuple[float, float, float, float], bool]:
    name, box = _name(element), element.find("bndbox")
    if not name or box is None:
        raise InputError("the object needs a <name> and a <bndbox>")
    written = [box.findtext(corner, "") for corner in _CORNERS]
    try:
        left, top, right, bottom = map(float, written)
    except ValueError:
        raise InputError(f"{', '.join(_CORNERS)} must be numbers, with points for decimals, found {written}") from None
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return name, (left - 1, top - 1, right, bottom), difficult  # VOC's corners are 1-based and inclusive


def _name(element: ElementTree.Element) -> str:
    return class_name(element.findtext("name", ""))


def _parse(file: str) -> ElementTree.Element:
    return parse_xml(file, MAX_SMALL_FILE, "annotation")


def _names_in(files: Sequence[str]) -> set[str]:
    names: set[str] = set()
    for file in track(files, "Reading class names"):
        with suppress(InputError):  # the split that holds the file reports it
            names.update(map(_name, _parse(file).findall("object")))
    return names - {""}


def _locate(files: Sequence[str | None], image: int, place: int) -> str:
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
