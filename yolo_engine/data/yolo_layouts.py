"""The ways of saying which images have YOLO labels: .data files, lists, folders and data.yaml."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from yolo_engine.darknet import read_names, read_options
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.labels import MAX_CLASSES
from yolo_engine.data.limits import MAX_YAML_FILE, refuse_large
from yolo_engine.data.paths import (
    SPLIT_NAME,
    Resolver,
    images_under,
    is_image,
    names_file_in,
    numbered_lines,
    split_folders,
    visible,
)
from yolo_engine.data.yolo_labels import find_label, read_labels
from yolo_engine.errors import InputError
from yolo_engine.files import read_text

Classes = Path | Sequence[str] | int | None  # a names file, the names, their count, or nothing known


def data_file_splits(path: Path) -> Splits:
    """A Darknet .data file's `train`, `valid` and `test`."""
    refuse_large(path, MAX_YAML_FILE)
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
    folders = [*split_folders(folder / "images"), *split_folders(folder)]
    lists = [file for file in visible(folder, "*.txt") if SPLIT_NAME.fullmatch(file.stem) and _is_list(file)]
    splits: Splits = {}
    for place in (*folders, *lists):
        splits.setdefault(place.stem, partial(_open, folder, [place], _names_near(place)))
    if not splits:
        return {None: partial(_open, folder, [folder], _names_near(folder))}
    if not lists and not any(str(name).lower().startswith("train") for name in splits):
        rest = _labelled_outside(folder, folders)
        return {"train": partial(_dataset, folder, rest, _names_near(folder)), **splits} if rest else splits
    return splits


def _labelled_outside(folder: Path, splits: Sequence[Path]) -> list[str]:
    """The images that lie in no split's folder, if any of them has labels: a `test` folder must not hide them."""
    inside = tuple(os.path.abspath(split) + os.sep for split in splits)  # noqa: PTH100
    rest = [image for image in images_under(folder, find_label) if not image.startswith(inside)]
    return rest if any(map(find_label, rest)) else []


def yaml_splits(path: Path) -> Splits:
    """A data.yaml's `train`, `val` and `test`, each one or more folders or lists."""
    config = _read_yaml(path)
    root = Path(Resolver(path.parent)(_yaml_path(config.get("path") or ".", f"{path}: path")))
    if not os.path.isdir(root):  # noqa: PTH112  It names a place on the machine that wrote the file
        root = path.parent

    def open_split(key: str) -> Dataset:
        entries = config[key] if isinstance(config[key], list) else [config[key]]
        places = [_existing(_yaml_path(entry, f"{path}: {key}"), root, f"{path}: {key}") for entry in entries]
        return _open(path, places, _yaml_classes(config, path))

    splits: Splits = {key: partial(open_split, key) for key in ("train", "val", "valid", "test") if config.get(key)}
    if not splits:
        raise InputError(f"{path}: no images are named; add a line such as `train: images/train`")
    return splits


def _open(source: Path, places: Sequence[Path], classes: Classes, difficult: Path | None = None) -> Dataset:
    images = []
    for place in places:
        images += images_under(place, find_label) if place.is_dir() else _read_list(place)
    if not images:
        raise InputError(f"{places[0]}: found no images")
    return _dataset(source, images, classes, difficult, places)


def _dataset(
    source: Path, images: Sequence[str], classes: Classes, difficult: Path | None = None, places: Sequence[Path] = ()
) -> Dataset:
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
        if not is_image(line.strip('"')) or "\0" in line:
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
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        raise InputError(f"{where}: cannot find {written[:300]} from {folder}, a folder above it or the working folder")
    return path


def _names_near(place: Path) -> Path | None:
    """A names file in `place`, or above it for as long as the folders are `images` or a split."""
    folders = [place.absolute()]
    while folders[-1].name in ("images", "JPEGImages") or SPLIT_NAME.fullmatch(folders[-1].stem):
        folders.append(folders[-1].parent)
    return names_file_in(*folders, *(folder / name for folder in folders for name in ("labels", "images")))


def _read_yaml(path: Path) -> dict[str, Any]:
    refuse_large(path, MAX_YAML_FILE)
    try:
        # The base loader keeps every value as text, so that classes called `no` or `007` keep their names.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: not valid YAML: {getattr(error, 'problem', error)}") from None
    except RecursionError:
        raise InputError(f"{path}: not a dataset's YAML: it nests too deeply") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected keys such as `train`, `val` and `names`")
    if "kpt_shape" in config:
        raise InputError(f"{path}: these labels hold keypoints, which would pass for polygons; export boxes alone")
    return {key: value for key, value in config.items() if value not in ("", "null", "~")}


def _yaml_path(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where}: expected a path, found a {'list' if isinstance(value, list) else 'mapping'}")
    return value


def _yaml_classes(config: dict[str, Any], path: Path) -> Classes:
    count = _class_count(config["nc"], f"{path}") if "nc" in config else None
    names = config.get("names")
    if names is None:
        return count
    if isinstance(names, str):
        return _existing(names, path.parent, f"{path}: names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{path}: names must be a list, or numbered from 0 with no gaps")
    if count not in (None, len(names)):
        raise InputError(f"{path}: nc is {count}, but there are {len(names)} names")
    return names


def _class_count(written: object, where: str) -> int:
    if not (isinstance(written, str) and written.isdecimal() and len(written) < 10 and 0 < int(written) <= MAX_CLASSES):
        raise InputError(f"{where}: nc must be a whole number from 1 to {MAX_CLASSES}")
    return int(written)
