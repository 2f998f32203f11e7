"""The files that describe a YOLO dataset: Darknet's .data and Ultralytics' data.yaml."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from yolo_engine.darknet import read_names, read_options
from yolo_engine.data.bases import FOLDER_DESCRIPTIONS, Base, BaseChooser
from yolo_engine.data.labels import MAX_CLASSES
from yolo_engine.data.limits import MAX_YAML_FILE, refuse_large
from yolo_engine.data.paths import files_under, is_image, names_in, numbered_lines
from yolo_engine.data.splits import split_role
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, read_text

SUFFIXES = (".data", ".yaml", ".yml")
_NOT_SPLITS = {"names", "classes", "nc", "path", "difficult", "backup", "results", "labels", "map", "download"}


class ClassList(NamedTuple):
    """Class names, and the file that gives them."""

    file: Path
    names: Sequence[str]

    @classmethod
    def read(cls, file: Path) -> ClassList:
        return cls(file, read_names(file))


class Mention(NamedTuple):
    """A path as a description writes it."""

    written: str
    where: str


@dataclass(frozen=True)
class Description:
    path: Path
    base: Base
    splits: dict[str, list[Mention]]  # each split's folders, lists or images
    names: Mention | Sequence[str] | None
    count: tuple[int, str] | None  # of the classes, and the start of a sentence that says where it stands
    difficult: Mention | None = None

    def find(self, mention: Mention) -> Path:
        path = self.base.resolve(mention.written)
        if not os.path.exists(path):  # noqa: PTH110
            raise InputError(
                f"{mention.where}: cannot find {mention.written[:300]} from {self.base.folder}; "
                "all the paths in a file must start from one folder"
            )
        return Path(path)

    def classes(self) -> ClassList | int | None:
        """The names, or only their count, or nothing."""
        if self.names is None:
            return self.count[0] if self.count else None
        if isinstance(self.names, Mention):
            listed = ClassList.read(self.find(self.names))
            if not listed.names:
                raise InputError(f"{listed.file}: is empty; write each class's name on a line")
        else:
            listed = ClassList(self.path, self.names)
        if self.count and self.count[0] != len(listed.names):
            notice(f"{self.count[1]} is {self.count[0]}, but {listed.file} has {len(listed.names)} names, which count")
        return listed


def read_description(path: Path, working_folder_first: bool = False) -> Description:
    refuse_large(path, MAX_YAML_FILE)
    return _read_data_file(path, working_folder_first) if path.suffix.lower() == ".data" else _read_yaml_file(path)


def description_in(folder: Path) -> Path | None:
    """The file that a folder stands for: its data.yaml or dataset.yaml, or its only .data or YAML that has names."""
    files = [folder / name for name in names_in(folder) if name.lower().endswith(SUFFIXES)]
    for pattern in (*FOLDER_DESCRIPTIONS, "*.data"):
        if len(found := [file for file in files if file.match(pattern, case_sensitive=False) and file.is_file()]) == 1:
            return found[0]
    found = [file for file in files if file.suffix.lower() != ".data" and _has_names(file)]
    return found[0] if len(found) == 1 else None


def data_file_names(path: PathLike, working_folder_first: bool = False) -> Path | None:
    """The names file that a .data file mentions."""
    description = read_description(Path(path), working_folder_first)
    return description.find(description.names) if isinstance(description.names, Mention) else None


def is_image_list(file: Path) -> bool:
    """Tell a list `test.txt` from the labels of a photograph `test.jpg`, and from any other text."""
    with suppress(InputError):
        return any(is_image(line.strip('"')) for _, line in numbered_lines(file))
    return False


def _has_names(file: Path) -> bool:
    with suppress(InputError):
        refuse_large(file, MAX_YAML_FILE)
        return any(key.lower() == "names" for key in _parse_yaml(file))
    return False


def _read_data_file(path: Path, working_folder_first: bool) -> Description:
    options = read_options(path)
    mentions = {key: [Mention(options.text(key), f"{options.where(key)}: {key}")] for key in options.options}
    keys = {key.lower(): key for key in mentions}
    names, difficult = (mentions[keys[key]][0] if key in keys else None for key in ("names", "difficult"))
    count = None
    if key := keys.get("classes"):
        count = options.integer(key, low=1, high=MAX_CLASSES), mentions[key][0].where

    def choose(chooser: BaseChooser) -> Base:
        return chooser.choose(working_folder_first=working_folder_first, or_working_folder=True)

    base, splits = _place_splits(path, mentions, [names, difficult], choose)
    return Description(path, base, splits, names, count, difficult)


def _read_yaml_file(path: Path) -> Description:
    config = _parse_yaml(path)
    lower = {key.lower(): value for key, value in config.items()}
    if "kpt_shape" in lower:
        raise InputError(f"{path}: these labels hold keypoints, which would pass for polygons; export boxes alone")
    mentions = {}
    for key, value in config.items():
        entries = value if isinstance(value, list) else [value]
        if all(isinstance(entry, str) for entry in entries):
            mentions[key] = [Mention(entry, f"{path}: {key}") for entry in entries]
        elif split_role(key) or key.lower() == "path":
            raise InputError(f"{path}: {key}: expected a path, or a list of paths")
    own = Base.at(path.parent)
    stated = str(lower.get("path", "."))
    root = Base(own.resolve(stated))
    paths = [each.written for key, row in mentions.items() if key.lower() not in _NOT_SPLITS for each in row]
    has_dots = any("../" in written.replace("\\", "/") for written in paths)
    without_dots = own._replace(prefix="../")  # Roboflow's, which lead out of its export

    def choose(chooser: BaseChooser) -> Base:
        if root != own and chooser.found(root):  # it may lead back to where this copy was made from
            is_rival = not Path(root.folder).is_relative_to(own.folder) and chooser.found(own)
            return (chooser.best([root, own]) if is_rival and chooser.is_among_images else None) or root
        if has_dots and chooser.found(without_dots):
            return without_dots
        if root != own and not chooser.found(own):  # Ultralytics starts `path` from a folder of its settings
            outer = (Base(Base.at(folder).resolve(stated)) for folder in (*Path(own.folder).parents, Path.cwd()))
            return chooser.best(outer) or chooser.choose()
        return chooser.choose()

    base, splits = _place_splits(path, mentions, [], choose)
    if base == without_dots:
        splits = _roboflow_splits(splits, base)
    count = (_class_count(lower["nc"], path), f"{path}: nc") if "nc" in lower else None
    names = _yaml_names(lower.get("names"), path)
    if count and isinstance(names, list) and count[0] != len(names):  # as when a comma was forgotten
        raise InputError(f"{path}: nc is {count[0]}, but there are {len(names)} names")
    if isinstance(names, Mention) and os.path.exists(beside := own.resolve(names.written)):  # noqa: PTH110
        names = names._replace(written=beside)
    return Description(path, base, splits, names, count)


def _roboflow_splits(splits: dict[str, list[Mention]], base: Base) -> dict[str, list[Mention]]:
    """Roboflow lists `val` and `test` even if it left them out, and its downloader starts some paths one folder up."""

    def exists(written: str) -> bool:
        return Path(base.resolve(written)).exists()

    def inside(mention: Mention) -> Mention:
        rest = mention.written.partition("/")[2]
        return mention._replace(written=rest) if rest and not exists(mention.written) and exists(rest) else mention

    rows = {key: list(map(inside, row)) for key, row in splits.items()}
    return {
        key: row
        for key, row in rows.items()
        if split_role(key) == "train" or not row[0].written.startswith("..") or exists(row[0].written)
    }


def _place_splits(
    path: Path,
    mentions: dict[str, list[Mention]],
    others: Sequence[Mention | None],
    choose: Callable[[BaseChooser], Base],
) -> tuple[Base, dict[str, list[Mention]]]:
    """The base, and the keys that are splits: those named like one, and any other that leads to images."""
    rows = {key: row for key, row in mentions.items() if key.lower() not in _NOT_SPLITS and row and row[0].written}
    sure = [row for key, row in rows.items() if split_role(key)] or rows.values()
    written = [each.written for row in (*sure, others) for each in row if each]
    base = choose(BaseChooser(path, written))
    return base, {key: row for key, row in rows.items() if split_role(key) or _has_images(base, row[0].written)}


def _has_images(base: Base, written: str) -> bool:
    place = base.resolve(written)
    if os.path.isdir(place):  # noqa: PTH112
        return place.startswith(base.folder + os.sep) and any(map(is_image, files_under(place)))
    return place.lower().endswith((".txt", ".list")) and is_image_list(Path(place))


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so that classes called `no` or `007` keep their names. Refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if mapping[key.value] != self.construct_object(value, deep):
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice; keep one", problem_mark=key.start_mark)
        return mapping


def _parse_yaml(path: Path) -> dict[str, Any]:
    try:
        config = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: not valid YAML: {getattr(error, 'problem', error)}") from None
    except RecursionError:
        raise InputError(f"{path}: not a dataset's YAML: it nests too deeply") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected keys such as `train`, `val` and `names`")
    return {key: value for key, value in config.items() if value not in ("", "null", "None", "~")}


def _yaml_names(names: Any, path: Path) -> Mention | list[str] | None:
    if names is None or isinstance(names, str):
        return None if names is None else Mention(names, f"{path}: names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"{path}: names must be a list, or numbered from 0 with no gaps")
    return [name.strip() for name in names]


def _class_count(written: object, path: Path) -> int:
    if not (isinstance(written, str) and written.isdecimal() and len(written) < 10 and 0 < int(written) <= MAX_CLASSES):
        raise InputError(f"{path}: nc must be a whole number from 1 to {MAX_CLASSES}")
    return int(written)
