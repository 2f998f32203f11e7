"""What the DATA, CFG and WEIGHTS of Darknet's command lines stand for."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_engine.cli.darknet.arguments import Arguments
from yolo_engine.errors import notice

if TYPE_CHECKING:
    from yolo_engine.darknet import Section
    from yolo_engine.inference import Classifier, Detector


def data_options(arguments: Arguments) -> Section:
    """The .data file's keys. Other kinds of dataset have none."""
    from yolo_engine.darknet import Section, read_options

    data = Path(arguments.operands[0])
    return read_options(data) if data.suffix.lower() == ".data" and data.exists() else Section("", data)


def mentioned_file(arguments: Arguments, key: str) -> Path | None:
    """The file that a key of the .data file names."""
    options = data_options(arguments)
    return options.file(key) if key in options else None


def _names(arguments: Arguments) -> Path | None:
    from yolo_engine.compat.data_file import names_file

    named = names_file(Path(arguments.operands[0]), "DATA comes first")
    return named or (mentioned_file(arguments, "labels") if arguments.command == "predict" else None)


def open_detector(arguments: Arguments) -> Detector:
    """As in Darknet, only `valid` heeds the .data file's `map`, and a model with no tree ignores that and -hier."""
    from yolo_engine.darknet import Architecture
    from yolo_engine.inference import Detector

    mapped, hier = arguments.command == "valid" and "map" in data_options(arguments), arguments.flags.get("-hier")
    if (mapped or hier is not None) and Architecture.from_cfg(arguments.operands[1]).tree:
        return open_model(
            Detector, arguments, hier=hier, class_map=mentioned_file(arguments, "map") if mapped else None
        )
    return open_model(Detector, arguments)


def open_model[M: (Classifier, Detector)](kind: type[M], arguments: Arguments, **options: Any) -> M:
    _, cfg, weights = arguments.operands[:3]
    fit = "letterbox" if "-letter_box" in arguments.flags else None
    model = kind(cfg, weights, names=_names(arguments), fit=fit, device=arguments.device, **options)
    stated, count = data_options(arguments).text("classes", ""), len(model.names)
    if stated not in ("", str(count)):
        notice(f"{arguments.operands[0]} says classes={stated}, but {cfg} has {count}; the cfg counts")
    return model
