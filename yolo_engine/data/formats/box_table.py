"""CSV with a row for each box, as VoTT and Roboflow's TensorFlow export write it."""

import csv
from collections.abc import Iterator
from io import StringIO
from pathlib import Path

from yolo_engine.data.annotation_files import annotation_files
from yolo_engine.data.dataset import Splits
from yolo_engine.data.limits import MAX_LARGE_FILE, refuse_large
from yolo_engine.data.named_boxes import ListedImage, Listing, NamedBox, listed_splits
from yolo_engine.data.paths import Location
from yolo_engine.errors import InputError
from yolo_engine.files import read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OTHER_WORDS = {"filename": "image", "class": "label"}


def find_splits(location: Location) -> Splits:
    found = {file for mark in (b"xmin", b"Xmin", b"XMIN") for file in annotation_files(location, ".csv", mark)}
    return listed_splits(location, "csv", [location.path] if location.suffix == ".csv" else sorted(found), _parse)


def _parse(file: Path) -> Listing:
    images: dict[str, ListedImage] = {}
    for where, row in _rows(file):
        image = images.setdefault(row["image"], ListedImage(row["image"], (row.get("width"), row.get("height"))))
        written = [row[corner] for corner in _CORNERS]
        if not row["image"] or not row["label"] and any(written):  # noqa: RUF021
            raise InputError(f"{where}: a box needs its image and its label")
        try:
            if row["label"]:  # a row with neither label nor box lists a background image
                image.boxes.append(NamedBox(row["label"], list(map(float, written)), where))
        except ValueError:
            raise InputError(f"{where}: corners must be numbers, with points for decimals, found {written}") from None
    return Listing(list(images.values()))


def _rows(file: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row below the header that is not blank, and its file and line."""
    refuse_large(file, MAX_LARGE_FILE)
    text, columns = read_text(file), []
    header = next((line for line in StringIO(text) if "xmin" in line.lower()), "")
    reader = csv.reader(StringIO(text), delimiter=max(",;\t|", key=header.count), skipinitialspace=True)
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            where, words = f"{file}:{reader.line_num}", [_OTHER_WORDS.get(cell.lower(), cell.lower()) for cell in cells]
            if {"image", "label", *_CORNERS} <= set(words):
                columns = words
            elif columns and any(cells):
                if any(cells[len(columns) :]):
                    raise InputError(f"{where}: has more cells than the header; are there commas in the numbers?")
                yield where, dict(zip(columns, [*cells, *[""] * len(columns)], strict=False))
    except csv.Error as error:
        raise InputError(f"{file}:{reader.line_num}: not valid CSV: {error}") from None
    if not columns:
        raise InputError(f"{file}: expected a header with image or filename, label or class, {', '.join(_CORNERS)}")
