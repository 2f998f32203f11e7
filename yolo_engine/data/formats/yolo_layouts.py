"""The ways of saying which images have YOLO labels: a description, a list or a folder."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from yolo_engine.data import descriptions
from yolo_engine.data.bases import Base, BaseChooser
from yolo_engine.data.class_lists import class_list_in, class_list_near, unite_classes
from yolo_engine.data.dataset import Dataset, Splits
from yolo_engine.data.descriptions import ClassList, Description, is_image_list, read_description
from yolo_engine.data.formats.yolo_labels import read_labels
from yolo_engine.data.label_files import find_label, label_paths
from yolo_engine.data.paths import Location, files_under, is_image, names_in, numbered_lines, originals, visible
from yolo_engine.data.splits import split_folders, split_role, splits_for
from yolo_engine.errors import InputError, notice


@dataclass(frozen=True)
class _Layout:
    """What all the splits of a dataset share."""

    source: Location
    top: Path  # the dataset's folder
    classes: ClassList | int | None
    places: Sequence[Path]  # every split's folders, lists and images
    base: Base | None = None  # of the description's own paths
    folders: Sequence[str] = ()  # of every split's images, where they are known

    def open(self, places: Sequence[Path], difficult: Path | None = None) -> Dataset:
        images = [image for place in places for image in self._images(place)]
        if not images:
            raise InputError(f"{places[0]}: found no images")
        return self.dataset(images, [place for place in places if not is_image(place.name)], difficult)

    def dataset(self, images: Sequence[str], places: Sequence[Path] = (), difficult: Path | None = None) -> Dataset:
        hard = self._read_list(difficult) if difficult else []
        if difficult and len(hard) != len(images):
            raise InputError(f"{difficult}: has {len(hard)} lines, but needs one for each of the {len(images)} images")
        declared = self.classes if isinstance(self.classes, ClassList) else None
        folders = dict.fromkeys((*self.folders, *_labelled(images)))
        listed, renumberings = unite_classes(folders, declared, self.top)
        lists = [each.file for each in (listed, *(change.own for change in renumberings.values())) if each]
        reader = partial(read_labels, images, listed or self.classes, hard, renumberings, self.top)
        index_files = [*places, *dict.fromkeys(lists), *([difficult] if difficult else [])]
        return Dataset(self.source.path, "yolo", images, reader, index_files, leftovers=self.leftovers)

    def leftovers(self) -> list[str]:
        """The labelled images, beside those of the splits, that no split takes."""
        if not self.places:
            return []
        folders = [place for place in self.places if place.is_dir()]
        listed: set[str] = set()
        for place in set(self.places) - set(folders):
            with suppress(InputError):  # reported when its split is opened
                listed.update(self._images(place))
        roots = {
            next((part.parent for part in (place, *place.parents[:1]) if split_role(part.name)), place)
            for place in folders
        }
        near = {file for root in ([self.top] if self.source.suffix is None else roots) for file in files_under(root)}
        for folder in set(map(os.path.dirname, listed)):
            near.update(f"{folder}{os.sep}{name}" for name in names_in(folder))
        inside = tuple(f"{folder}{os.sep}" for folder in folders)
        unused = (file for file in near - listed if is_image(file) and not file.startswith(inside))
        return sorted(filter(find_label, unused))

    def _images(self, place: Path) -> list[str]:
        if place.is_dir():
            whole = self.source.suffix is None and place == self.top
            known = set(self.source.by_suffix[".txt"] if self.source.suffix is None else ())  # quicker than asking
            files = self.source.files if whole else files_under(place)
            return originals(files, lambda image: not known.isdisjoint(label_paths(image)) or find_label(image))
        return [str(place)] if is_image(place.name) else self._read_list(place)

    def _read_list(self, path: Path) -> list[str]:
        lines = []
        for number, line in numbered_lines(path):
            if line.startswith("#") and not is_image(line):
                continue
            if not is_image(line.strip('"')) or "\0" in line:
                raise InputError(f"{path}:{number}: expected the path of an image, found {line[:80]!r}")
            lines.append(line)
        base = BaseChooser(path, lines, _image_or_label_exists).choose(
            [self.base, Base(self.base.folder), Base(self.base.folder, "data/")] if self.base else [],
            working_folder_first=self.source.working_folder_first,
            or_working_folder=path == self.source.path,
        )
        return list(map(base.resolve, lines))


def find_splits(location: Location) -> Splits:
    path = location.path
    if location.suffix is None:
        return _folder_splits(location, _absolute(path), None)
    if location.suffix in descriptions.SUFFIXES:
        return _described_splits(location, read_description(path, location.working_folder_first))
    layout = _Layout(location, _absolute(path.parent), class_list_in(path.parent), [])
    return {None: partial(layout.open, [path])}


def _described_splits(location: Location, description: Description) -> Splits:
    path, base = description.path, description.base
    if not description.splits:
        if location.suffix == ".data":
            raise InputError(f"{path}: no image list is named; add a line such as `train = train.txt`")
        return _folder_splits(location, Path(base.folder), description.classes())

    def open_split(key: str) -> Dataset:
        if Path(base.folder) in _absolute(path).parents[1:] and base.folder != os.getcwd():  # noqa: PTH109
            notice(f"{path}: its paths are read from {base.folder}")
        places = list(map(description.find, description.splits[key]))
        every = [Path(base.resolve(each.written)) for row in description.splits.values() for each in row]
        layout = _Layout(location, Path(base.folder), description.classes(), list(filter(os.path.exists, every)), base)
        hard = description.difficult if split_role(key) == "val" else None
        return layout.open(places, description.find(hard) if hard else None)

    return {key: partial(open_split, key) for key in description.splits}


def _folder_splits(location: Location, folder: Path, classes: ClassList | int | None) -> Splits:
    """A folder of images, divided by `images/SPLIT`, `SPLIT/` or `SPLIT.txt` if it has them."""
    folders = [place for parent in (*visible(folder, "images"), folder) for place in split_folders(parent)]
    texts = sorted(name for name in names_in(folder) if name[-4:].lower() == ".txt" and split_role(name[:-4]))
    lists = [folder / name for name in texts if is_image_list(folder / name)]
    places: dict[str, Path] = {}
    for place in (*folders, *lists):
        places.setdefault(place.stem, place)
    files = location.files if location.suffix is None else files_under(folder)
    held_out = tuple(f"{places[name]}{os.sep}" for role in ("val", "test") for name in splits_for(role, places))
    rest = []
    if places and not lists and len(held_out) == len(places):  # a `test` folder must not hide the images around it
        rest = originals((file for file in files if not file.startswith(held_out)), find_label)
        rest = rest if any(map(find_label, rest)) else []

    def open_split(name: str | None) -> Dataset:
        training_first = sorted(filter(is_image, files), key=lambda image: image.startswith(held_out))
        taken = [] if rest else list(places.values())
        layout = _Layout(location, folder, classes or class_list_near(folder), taken, None, _labelled(training_first))
        if name == "train" and rest:
            return layout.dataset(rest)
        return layout.open([folder if name is None else places[name]])

    names: list[str | None] = [*(["train"] if rest else []), *places]
    return {name: partial(open_split, name) for name in names or [None]}


def _labelled(images: Iterable[str]) -> list[str]:
    """The folders in which one of these images has a label file."""
    folders: dict[str, None] = {}
    for image in images:
        if (folder := image.rpartition(os.sep)[0]) not in folders and find_label(image):
            folders[folder] = None
    return list(folders)


def _image_or_label_exists(image: str) -> bool:
    return os.path.isfile(image) or find_label(image) is not None  # noqa: PTH113


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100
