"""The .data file as Darknet's programs name it."""

from pathlib import Path

from yolo_engine.darknet import BUNDLED
from yolo_engine.data import data_file_names
from yolo_engine.errors import InputError


def names_file(data: Path, usage: str) -> Path | None:
    """The class names that `data` points to. `usage` says where it goes among the arguments."""
    if not data.exists() and data.as_posix() in ("cfg/coco.data", "cfg/voc.data"):
        return BUNDLED / data.with_suffix(".names")  # Darknet's own files, of which we bundle only the names
    if not data.exists() or data.suffix.lower() == ".cfg":
        problem = "this is a cfg" if data.exists() else "no such file"
        raise InputError(f"{data}: {problem}; {usage}, and is a .data file with a line `names = FILE`")
    return data_file_names(data, working_folder_first=True) if data.suffix.lower() == ".data" else None
