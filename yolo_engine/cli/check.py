"""The `check` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolo_engine.cli.common import Data, Json, print_table, write_json
from yolo_engine.errors import InputError, notice, printable
from yolo_engine.files import PathLike

if TYPE_CHECKING:
    from yolo_engine.anchors.grid import GridLoss
    from yolo_engine.darknet import Architecture
    from yolo_engine.data import Dataset
    from yolo_engine.data.inspection import Inspection

_MOST_ALIKE = 20  # problems of one kind that are listed one by one


def run(
    data: Data,
    split: Annotated[str | None, typer.Option(help="The split to check. By default every one.")] = None,
    cfg: Annotated[str | None, typer.Option(help="Also count the objects that this cfg's grids cannot hold.")] = None,
    decode: Annotated[bool, typer.Option("--decode", help="Decode every image, to find damaged ones.")] = False,
    json_target: Json = None,
) -> None:
    """List a dataset's problems, class counts and box sizes. Exits 1 if any problem is an error."""
    from yolo_engine.darknet import Architecture
    from yolo_engine.data import list_splits, load_dataset
    from yolo_engine.data.inspection import find_leaks, inspect

    architecture = Architecture.from_cfg(cfg) if cfg else None
    classes = architecture.classes if architecture and architecture.heads else None
    splits: list[Any] = [split] if split else list_splits(data) or [None]
    results: list[dict[str, Any]] = []
    inputs: list[PathLike] = [data, *([architecture.path] if architecture else [])]
    datasets: list[Dataset] = []
    for name in splits:
        try:
            datasets.append(load_dataset(data, name))
        except InputError as error:
            if len(splits) == 1:
                raise
            notice(f"error: {error}")
            results.append({"split": name, "problems": [{"where": str(data), "message": str(error), "fatal": True}]})
    leaks = find_leaks(datasets)
    for dataset in datasets:
        shared = [leak.problem for leak in leaks if leak.split == dataset.split]
        shared += dataset.leftover_problems() if dataset is datasets[0] else []
        report = inspect(dataset, classes=classes, decode=decode, problems=shared)
        loss = _grid_loss(dataset, architecture) if architecture else None
        if json_target != "-":
            _print_report(dataset, report, loss, cfg)
        problems = [problem._asdict() for problem in report.problems]
        results.append(vars(report) | {"problems": problems} | ({"grid": loss._asdict()} if loss else {}))
        inputs += dataset.files()
    ok = not any(problem["fatal"] for result in results for problem in result["problems"])
    if json_target:
        results.sort(key=lambda result: 0 if split else splits.index(result["split"]))
        write_json(json_target, {"ok": ok, "splits": results, "duplicates": [leak._asdict() for leak in leaks]}, inputs)
    raise typer.Exit(0 if ok else 1)


def _grid_loss(dataset: Dataset, architecture: Architecture) -> GridLoss | None:
    from yolo_engine.anchors.grid import grid_loss

    try:
        return grid_loss(dataset, architecture)
    except InputError as error:  # letterboxing needs the size of an image that the report lists as unreadable
        notice(f"objects were not placed on the grid: {error}")
        return None


def _print_report(dataset: Dataset, report: Inspection, loss: GridLoss | None, cfg: str | None) -> None:
    from yolo_engine.data.inspection import PERCENTILES
    from yolo_engine.data.problems import condense

    print(f"{printable(str(dataset))}: {report.images} images, {report.boxes} boxes, {len(report.classes)} classes")
    print(f"Label files: {report.missing_labels} missing, {report.empty_labels} empty")
    print(f"Boxes: {report.ignored} difficult or crowd, {report.no_area} skipped for having no area\n")
    if report.boxes:
        counts = [(number, *row.values()) for number, row in enumerate(report.classes)]
        print_table(("id", "class", "boxes", "ignored", "images"), counts, left=(1,))
        print()
        sizes = [(side, *(f"{value:.1%}" for value in values.values())) for side, values in report.sizes.items()]
        print_table(("box / image", *PERCENTILES), sizes)
        print()
    if loss and loss.objects:
        print(f"{cfg} loses {loss.shared} of {loss.objects} objects ({loss.shared / loss.objects:.1%}) to shared cells")
        if loss.unmasked:
            print(f"and {loss.unmasked} more whose best anchor is in no head's mask")
        print()
    for problem in sorted(condense(report.problems, _MOST_ALIKE), key=lambda problem: problem.fatal):
        print(printable(f"{problem.where}: {'error' if problem.fatal else 'warning'}: {problem.message}"))
    errors = sum(problem.fatal for problem in report.problems)
    print(f"Errors: {errors}. Warnings: {len(report.problems) - errors}.\n")
