"""Options that several commands share, each declared once.

A command's parameter whose type is an `OptionGroup` stands for the group's fields on the command line.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from typer import Option

from yolo_engine.cli.common import Device, Fit, Size, parse_size
from yolo_engine.defaults import CONF, IOU
from yolo_engine.errors import InputError
from yolo_engine.media.feeds import refuse_url

if TYPE_CHECKING:
    from yolo_engine.inference import Classifier, Detector

Conf = Annotated[float, Option(help="Keep scores above this.")]
Iou = Annotated[float, Option(help="Drop a box that overlaps a better one by more than this.")]
Resize = Annotated[Fit | None, Option(help="How images are resized. By default as the cfg says.")]


@dataclass
class OptionGroup:
    def given(self) -> list[str]:
        """The flags that differ from their defaults."""
        changed = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return [f"--{name.replace('_', '-')}" for name in changed]


@dataclass
class ModelFiles(OptionGroup):
    """Which model is meant."""

    weights: Annotated[Path | None, Option(help="A .weights file. By default it is found or downloaded.")] = None
    names: Annotated[Path | None, Option(help="A .names file. By default it is found like the weights.")] = None
    size: Size = None

    def arguments(self) -> dict[str, Any]:
        """The options as keywords of `Detector`."""
        return vars(self) | {"size": parse_size(self.size)}

    def take_weights(self, sources: list[str]) -> list[str]:
        """Darknet's order is CFG WEIGHTS IMAGE. Skipping that file as no image would run other weights."""
        if not sources or not sources[0].lower().endswith(".weights"):
            return sources
        if self.weights:
            raise InputError("the weights are given twice; give them either after CFG or with --weights")
        self.weights = Path(sources[0])
        return sources[1:]

    def detector(self, cfg: str | Path, **overrides: Any) -> Detector:
        from yolo_engine.inference import Detector

        return Detector(cfg, **self.arguments() | overrides)


@dataclass
class _RunOptions(ModelFiles):
    device: Device = None
    runtime: Annotated[
        str | None, Option(metavar="NAME", help="What runs the network: native or torch. By default the faster.")
    ] = None
    half: Annotated[bool, Option("--half", help="On a GPU, run the network in float16.")] = False


@dataclass
class ModelOptions(_RunOptions):
    """Which detector is meant, and how it is run."""

    fit: Resize = None
    int8: Annotated[
        Path | None, Option(metavar="FILE", help="Run in 8-bit integers, with the scales that `calibrate` wrote.")
    ] = None
    hier: Annotated[float | None, Option(help="Descend a class tree as pjreddie does, with this threshold.")] = None
    class_map: Annotated[Path | None, Option(metavar="FILE", help="Score the classes of a tree's .map file.")] = None

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"fit": self.fit and self.fit.value}


@dataclass
class ClassifierOptions(_RunOptions):
    """Which classifier is meant, and how it is run."""

    fit: Annotated[
        str | None, Option(metavar="crop|letterbox|stretch", help="How images are resized. By default crop.")
    ] = None

    def classifier(self, cfg: str | Path, **overrides: Any) -> Classifier:
        from yolo_engine.inference import Classifier

        return Classifier(cfg, **self.arguments() | overrides)


@dataclass
class BoxOptions(OptionGroup):
    """Which boxes are kept."""

    conf: Conf = CONF
    iou: Iou = IOU
    classes: Annotated[list[str] | None, Option(metavar="A,B", help="Keep only these, by name or number.")] = None
    agnostic: Annotated[bool, Option("--agnostic", help="Let different classes suppress each other.")] = False
    max_detections: Annotated[int | None, Option(help="Keep at most this many boxes in an image.")] = None
    best_class: Annotated[bool, Option("--best-class", help="Keep only the best class of a box.")] = False
    best_in_cell: Annotated[bool, Option("--best-in-cell", help="Keep only the best box of a cell.")] = False

    def arguments(self, names: Sequence[str]) -> dict[str, Any]:
        """The options as keywords of a detector's call."""
        from yolo_engine.inference.names import split_classes

        return vars(self) | {"classes": split_classes(self.classes, names)}


@dataclass
class TileOptions(OptionGroup):
    """Whether images are cut into tiles, and how."""

    tile: Annotated[bool, Option("--tile", help="Look for small objects in overlapping tiles too.")] = False
    tile_size: Annotated[
        str | None, Option(metavar="N|WxH", help="Tile at this size. By default the network's input size.")
    ] = None
    tile_overlap: Annotated[float | None, Option(help="Tile with this overlap. By default 0.2.")] = None

    def apply(self, detector: Detector) -> Detector:
        from yolo_engine.inference.tiling import OVERLAP, TiledDetector

        if not self.given():
            return detector
        overlap = OVERLAP if self.tile_overlap is None else self.tile_overlap
        return TiledDetector(detector, parse_size(self.tile_size, "--tile-size"), overlap)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as Typer needs it: with a parameter for each field of its option groups."""
    groups: dict[str, type[OptionGroup]] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if isinstance(group := parameter.annotation, type) and issubclass(group, OptionGroup):
            groups[name] = group
            types = get_type_hints(group, include_extras=True)
            flat += [
                inspect.Parameter(
                    field.name, parameter.KEYWORD_ONLY, default=field.default, annotation=types[field.name]
                )
                for field in fields(group)
            ]
        else:
            flat.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def run(**values: Any) -> None:
        refuse_url(values.get("cfg"), *(value for value in values.values() if isinstance(value, Path)))
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
