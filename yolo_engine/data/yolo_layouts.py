"""The ways of saying which images have YOLO labels: .data files, lists, folders and data.yaml."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from yolo_engine.darknet import read_names, read_options
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.labels import MAX_CLASSES
from yolo_engine.data.paths import Resolver, images_under, is_image, names_file_in, numbered_lines, visible
from yolo_engine.data.yolo_labels import find_label, read_labels
from yolo_engine.errors import InputError
from yolo_engine.files import read_text

_SPLIT_NAME = re.compile(r"(train|trainval|val|valid|validation|test)\d*", re.IGNORECASE)

Classes = Path | Sequence[str] | int | None  # a names file, the names, their count, or nothing known


def data_file_splits(path: Path) -> Splits:
    """A Darknet .data file's `train`, `valid` and `test`."""
    options = read_options(path)

    def file(key: str) -> Path:
        return _existing(options.text(key), path.parent, f"{options.where(key)}: {key}")

    def open_split(key: str) -> Dataset:
        count = options.integer("classes", low=1, high=MAX_CLASSES) if "classes" in options else None
        names = file("names") if "names" in options else None
        if names and count not in (None, found := len(read_names(names))):
            raise InputError(f"{options.where('classes')}: classes is {count}, but {names} has {found} names")
        difficult = file("difficult") if key == "valid" and "difficult" in options else None
        return _open(path, [file(key)], names or count, difficult)

    splits: Splits = {key: partial(open_split, key) for key in ("train", "valid", "test") if key in options}
    if not splits:
        raise InputError(f"{path}: no image list is named; add a line such as `train = train.txt`")
    return splits


def list_splits(path: Path) -> Splits:
    """A list of images, which is not divided."""
    return {None: partial(_open, path, [path], names_file_in(path.parent))}


def folder_splits(folder: Path) -> Splits:
    """A folder of images, divided by `images/SPLIT`, `SPLIT/` or `SPLIT.txt` if it has them."""
    places = [place for place in (*visible(folder / "images", "*"), *visible(folder, "*")) if place.is_dir()]
    places += [file for file in visible(folder, "*.txt") if _SPLIT_NAME.fullmatch(file.stem) and _is_list(file)]
    splits: Splits = {}
    for place in places:
        if _SPLIT_NAME.fullmatch(name := place.stem if place.is_file() else place.name):
            splits.setdefault(name, partial(_open, folder, [place], _names_near(place)))
    return splits or {None: partial(_open, folder, [folder], _names_near(folder))}


def yaml_splits(path: Path) -> Splits:
    """A data.yaml's `train`, `val` and `test`, each one or more folders or lists."""
    config = _read_yaml(path)
    root = Path(Resolver(path.parent)(str(config.get("path") or ".")))
    if not root.is_dir():  # it names a place on the machine that wrote the file
        root = path.parent

    def open_split(key: str) -> Dataset:
        entries = config[key] if isinstance(config[key], list) else [config[key]]
        places = [_existing(str(entry), root, f"{path}: {key}") for entry in entries]
        return _open(path, places, _yaml_classes(config, path))

    splits: Splits = {key: partial(open_split, key) for key in ("train", "val", "valid", "test") if config.get(key)}
    if not splits:
        raise InputError(f"{path}: no images are named; add a line such as `train: images/train`")
    return splits


def _open(source: Path, places: Sequence[Path], classes: Classes, difficult: Path | None = None) -> Dataset:
    images = [image for place in places for image in (images_under(place) if place.is_dir() else _read_list(place))]
    if not images:
        raise InputError(f"{places[0]}: found no images")
    hard = _read_list(difficult) if difficult else []
    if difficult and len(hard) != len(images):
        raise InputError(f"{difficult}: has {len(hard)} lines, but needs one for each of the {len(images)} images")
    names = read_names(classes) if isinstance(classes, Path) else classes
    index_files = [file for file in (*places, classes, difficult) if isinstance(file, Path)]
    return Dataset(source, "yolo", images, partial(read_labels, images, names, hard), index_files)


def _read_list(path: Path) -> list[str]:
    resolve = Resolver(path.parent, _image_or_label_exists)
    images = []
    for number, line in numbered_lines(path):
        if line.startswith("#") and not is_image(line):
            continue
        if not is_image(line := line.strip('"')):
            raise InputError(f"{path}:{number}: expected the path of an image, found {line[:80]!r}")
        images.append(resolve(line))
    return images


def _image_or_label_exists(image: str) -> bool:
    return os.path.isfile(image) or find_label(image) is not None  # noqa: PTH113


def _is_list(file: Path) -> bool:
    """Tell a list `test.txt` from the labels of a photograph `test.jpg`."""
    return any(is_image(line.strip('"')) for _, line in numbered_lines(file))


def _existing(written: str, folder: Path, where: str) -> Path:
    path = Path(Resolver(folder)(written))
    if not path.exists():
        raise InputError(f"{where}: cannot find {written} from {folder}, a folder above it or the working folder")
    return path


def _names_near(place: Path) -> Path | None:
    """A names file in `place`, or above it for as long as the folders are `images` or a split."""
    folders = [place.absolute()]
    while folders[-1].name in ("images", "JPEGImages") or _SPLIT_NAME.fullmatch(folders[-1].stem):
        folders.append(folders[-1].parent)
    return names_file_in(*folders, *(folder / name for folder in folders for name in ("labels", "images")))


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # The base loader keeps every value as text, so that classes called `no` or `007` keep their names.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: not valid YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected keys such as `train`, `val` and `names`")
    if "kpt_shape" in config:
        raise InputError(f"{path}: these labels hold keypoints, which would pass for polygons; export boxes alone")
    return {key: value for key, value in config.items() if value not in ("", "null", "~")}


def _yaml_classes(config: dict[str, Any], path: Path) -> Classes:
    count = _class_count(config["nc"], f"{path}") if "nc" in config else None
    names = config.get("names")
    if names is None:
        return count
    if isinstance(names, str):
        return _existing(names, path.parent, f"{path}: names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: names must be a list, or numbered from 0 with no gaps")
    if count not in (None, len(names)):
        raise InputError(f"{path}: nc is {count}, but there are {len(names)} names")
    return names


def _class_count(written: object, where: str) -> int:
    if not (isinstance(written, str) and written.isdecimal() and 0 < int(written) <= MAX_CLASSES):
        raise InputError(f"{where}: the class count must be a whole number from 1 to {MAX_CLASSES}, not {written!r}")
    return int(written)
