"""Files that hold the labels of many images, as COCO's do: finding them in a folder, and finding their images."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from yolo_engine.data.bases import Base, BaseChooser
from yolo_engine.data.label_files import holds_labels
from yolo_engine.data.paths import Location, files_under, is_image, visible
from yolo_engine.data.splits import split_role

_FOR_LABELS = re.compile(r"^(ann(o\w*|s)?|labels?|jsons?)$", re.IGNORECASE)  # such a folder's own pictures are masks


def annotation_files(location: Location, suffix: str, *marks: bytes) -> list[Path]:
    """The files with `suffix` that contain all the `marks`. None in a folder that has YOLO labels."""
    if location.suffix is not None:
        return [location.path] if location.suffix == suffix and _contains(location.path, marks) else []
    files = location.by_suffix[suffix]
    if files and any(map(holds_labels, location.by_suffix[".txt"])):
        return []
    return [Path(file) for file in files if _contains(file, marks)]


def coco_file_for(image: str) -> Path | None:
    """A COCO file with boxes, in the image's folder or one up, that lists it."""
    folder, marks = Path(image).parent, (b'"categories"', b'"bbox"', os.fsencode(Path(image).name) + b'"')
    files = (*visible(folder, "*.json"), *visible(folder.parent, "*.json"), *visible(folder.parent, "ann*/*.json"))
    return next((file for file in files if _contains(file, marks)), None)


def split_of(file: Path, location: Location) -> str | None:
    """The split that a file is for, by its folder below `location` or by a word of its name."""
    if location.suffix is not None:
        return None
    folders = file.absolute().relative_to(os.path.abspath(location.path)).parts[:-1]  # noqa: PTH100
    return next(filter(split_role, (*folders, *re.split(r"[-_. ]", file.stem))), None)


def find_images(file: Path, written: Sequence[str], split: str = "") -> list[str]:
    """The paths of the images that `file` lists, all from one folder.

    It is looked for beside the file and then, unless that has images of its own, one folder up: `SPLIT`,
    `images/SPLIT`, `images` and so on. Tools write paths into their own storage, so the bare names are tried as well.
    """
    if any(os.path.isabs(path) and os.path.isfile(path) for path in written[:20]):  # noqa: PTH113, PTH117
        return list(map(Base.at(file.parent).resolve, written))
    names = [path.replace("\\", "/").rpartition("/")[2] for path in written]
    spellings = [written, *([names, list(map(unquote, names))] if len(set(names)) == len(set(written)) else [])]
    choosers = [BaseChooser(file, spelling, os.path.isfile) for spelling in spellings]
    splits = filter(None, (split, file.stem.removeprefix("instances_"), file.stem.rpartition("_")[2]))
    of_split = [form.format(name) for name in splits for form in ("{}", "images/{}", "{}/images")]
    own = Path(os.path.abspath(file.parent))  # noqa: PTH100
    for folder in _folders_for(own):
        for spelling, chooser in zip(spellings, choosers, strict=True):
            for inner in (of_split, ("", "images", "data", "JPEGImages")):
                if base := chooser.best(Base.at(folder / name) for name in inner):
                    return list(map(base.resolve, spelling))
    return list(map(Base.at(own, f"{own.name}/").resolve, written))


def _folders_for(own: Path) -> Iterator[Path]:
    yield own
    if _FOR_LABELS.search(own.name) or not any(map(is_image, files_under(own))):
        yield own.parent


def _contains(file: str | Path, marks: Sequence[bytes]) -> bool:
    with (
        suppress(OSError, ValueError),
        Path(file).open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        return all(text.find(mark) >= 0 for mark in marks)
    return False
