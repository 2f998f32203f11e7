"""The `explain` command."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolo_engine.cli.common import Cfg, Json, print_table, write_json
from yolo_engine.cli.options import Conf, Iou, ModelOptions
from yolo_engine.defaults import CONF, IOU
from yolo_engine.errors import InputError, notice
from yolo_engine.files import refuse_overwrite

if TYPE_CHECKING:
    from yolo_engine.explanation import Explanation
    from yolo_engine.explanation.cells import Cell


def run(
    cfg: Cfg,
    image: Annotated[
        Path | None, typer.Argument(metavar="[IMAGE]", help="One picture. By default a sample photograph.")
    ] = None,
    *,
    model: ModelOptions,
    conf: Conf = CONF,
    iou: Iou = IOU,
    cell: Annotated[
        str | None, typer.Option(metavar="COLUMN,ROW", help="Print this cell's numbers. Both count from 0.")
    ] = None,
    head: Annotated[int, typer.Option(help="The head whose cell is meant, from 0.")] = 0,
    label: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The image's YOLO labels: mark what learns each, with the loss.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .jpg, .svg or .pdf. Without --json, by default explanation.png."),
    ] = None,
    json_target: Json = None,
) -> None:
    """Draw how a detector's grid becomes its detections."""
    from yolo_engine.explanation import explain
    from yolo_engine.explanation.cells import Cell, describe_cell
    from yolo_engine.media.images import SAMPLE

    chosen, image = None if cell is None else Cell(head, *_parse_cell(cell)), image or SAMPLE
    if out := out or (None if json_target else Path("explanation.png")):
        from yolo_engine.plotting import check_plot_path

        refuse_overwrite(out, [image])
        check_plot_path(out)
    detector = model.detector(cfg)
    explanation, truths = explain(detector, image, conf, iou), None
    result = explanation.to_json()
    if chosen:
        boxes = [
            box | {"steps": [step._asdict() for step in box["steps"]]} for box in describe_cell(explanation, chosen)
        ]
        result["cell"] = chosen._asdict() | {"boxes": boxes}
    if label:
        from yolo_engine.explanation.truths import match_labels

        truths = match_labels(explanation, label)
        result |= truths.to_json(explanation)
    if json_target:
        finite = json.loads(json.dumps(result), parse_constant=lambda _: None)
        write_json(json_target, finite, [*detector.files, image, *([label] if label else [])])
    if json_target != "-":
        _print_counts(explanation, result)
        if chosen:
            _print_cell(chosen, result["cell"]["boxes"])
        if label:
            _print_truths(result)
    if out:
        from yolo_engine.explanation.figure import draw

        draw(explanation, out, truths, chosen)
        notice(f"drew {out}")


def _parse_cell(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", text)):
        raise InputError(f"--cell is a column and a row, counted from 0, such as 3,4; not {text!r}")
    return int(match[1]), int(match[2])


def _print_counts(explanation: Explanation, result: dict[str, Any]) -> None:
    def counts(boxes: int, above: int, kept: int) -> str:
        return f"{boxes:,} boxes, {above:,} above {explanation.conf:g}, {kept:,} kept by NMS"

    for index, stages in enumerate(heads := explanation.heads):
        layer, (columns, rows) = stages.layer, stages.layer.grid
        shape = f"head {index}, [{layer.section.name}]: {columns} x {rows} cells x {layer.head.slots}"
        print(f"{shape} = {counts(stages.boxes, len(stages.candidates), stages.kept.sum())}")
    if len(heads) > 1:
        print("in all:", counts(sum(one.boxes for one in heads), result["above_threshold"], len(result["detections"])))
    print(f"\n{explanation.detections}")


def _print_cell(cell: Cell, boxes: list[dict[str, Any]]) -> None:
    print(f"\nColumn {cell.column}, row {cell.row} of head {cell.head}. Centres and sizes are fractions of the input.")
    for index, box in enumerate(boxes):
        print()
        rows = [
            (step["name"], "" if step["raw"] is None else f"{step['raw']:.4f}", step["formula"], f"{step['value']:.4f}")
            for step in box["steps"]
        ]
        print_table((f"box {index}", "output t", "meaning", "value"), rows, left=(0, 2))
        print(f"[{', '.join(f'{corner:.0f}' for corner in box['box'])}] in pixels: {box['fate']}")


def _print_truths(result: dict[str, Any]) -> None:
    rows: list[tuple[object, ...]] = []
    for index, truth in enumerate(result["objects"]):
        rows += [
            (index, truth["name"], one["head"], "{},{}".format(*one["cell"]), one["box"], f"{one['iou']:.2f}")
            for one in truth["responsible"]
        ] or [(index, truth["name"], "", "none", "", "")]
    print()
    print_table(("object", "class", "head", "cell", "responsible box", "IoU"), rows, left=(1,))
    for index, terms in enumerate(result["loss"]):
        print()
        table = [(name, f"{value:.4f}") for name, value in (*terms.items(), ("total", sum(terms.values())))]
        print_table((f"loss of head {index}", "value"), table)
