"""Filling in the page's template, which escapes every name."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from yolo_engine.data import Dataset
from yolo_engine.errors import printable
from yolo_engine.evaluation.report.charts import confusion_table, curve_charts
from yolo_engine.evaluation.report.worst_images import class_tallies, worst_images
from yolo_engine.evaluation.results import Evaluation
from yolo_engine.files import PathLike
from yolo_engine.writing import Kind, output_path

REPORT = Kind("the report", rb'<meta name="generator" content="yolo-engine eval">')
_CLASS_ROWS = 2_000


def write_report(
    path: PathLike,
    evaluation: Evaluation,
    dataset: Dataset,
    image_sizes: np.ndarray,
    model: str,
    remarks: Sequence[str] = (),
    inputs: Iterable[PathLike] = (),
) -> None:
    """`image_sizes` are those that the boxes were scored in. `model` and `remarks` are shown at the top."""
    import jinja2  # which `eval` without a report should not wait for

    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"percent": _percent, "text": printable}
    seen = [(number, entry) for number, entry in enumerate(evaluation.classes) if entry.objects or entry.detections]
    commonest = sorted(seen, key=lambda pair: -pair[1].objects)
    page = environment.get_template(
        "page.html"
    ).render(
        evaluation=evaluation,
        model=model,
        dataset=os.path.basename(os.path.abspath(dataset.source)),  # noqa: PTH100, PTH119
        split=dataset.split,
        remarks=remarks,
        classes=sorted(commonest[:_CLASS_ROWS], key=lambda pair: pair[0]),
        hidden_classes=max(0, len(seen) - _CLASS_ROWS),
        tallies=class_tallies(evaluation),
        charts=curve_charts(evaluation, [number for number, entry in commonest if entry.objects]),
        confusion=confusion_table(evaluation),
        gallery=worst_images(evaluation, dataset.paths, image_sizes),
    )
    with output_path(path, REPORT, inputs) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
