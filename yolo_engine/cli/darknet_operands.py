"""What the DATA, CFG and WEIGHTS of a `detector` command line stand for."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolo_engine.cli.darknet_words import Words
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike

if TYPE_CHECKING:
    from yolo_engine.darknet import Section
    from yolo_engine.inference import Detector


def data_options(words: Words) -> Section:
    """The .data file's keys. Other kinds of dataset have none."""
    from yolo_engine.darknet import Section, read_options

    data = Path(words.operands[0])
    return read_options(data) if data.suffix.lower() == ".data" else Section("", data)


def _names(words: Words) -> Path | None:
    from yolo_engine.darknet import BUNDLED
    from yolo_engine.data.paths import Resolver

    data = Path(words.operands[0])
    if not data.exists() and data.as_posix() in ("cfg/coco.data", "cfg/voc.data"):
        return BUNDLED / data.with_suffix(".names")  # Darknet's own files, of which we bundle only the names
    if not data.exists() or data.suffix.lower() == ".cfg":
        problem = "this is a cfg" if data.exists() else "no such file"
        raise InputError(f"{data}: {problem}; DATA comes first, and is a .data file with a line `names = FILE`")
    options = data_options(words)
    return Path(Resolver(data.parent)(options.text("names"))) if "names" in options else None


def model_files(words: Words) -> list[PathLike]:
    return [*words.operands[:3], *filter(None, [_names(words)])]


def open_detector(words: Words) -> Detector:
    from yolo_engine.inference import Detector

    _, cfg, weights = words.operands[:3]
    fit = "letterbox" if "-letter_box" in words.flags else None
    return Detector(cfg, weights, names=_names(words), fit=fit, device=words.device)
