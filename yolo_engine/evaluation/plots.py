"""Precision-recall curves, and the YOLOv1 paper's breakdown of errors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import PercentFormatter

from yolo_engine.evaluation.results import ERROR_KINDS, RECALL_STEPS, ClassScore, Evaluation
from yolo_engine.files import PathLike, refuse_overwrite
from yolo_engine.plotting import figure, literal

_NAMED_CURVES = 20
_ERROR_BARS = 80
_ERROR_COLOURS = ("#009e73", "#56b4e9", "#f0e442", "#e69f00", "#b2182b", "#cc79a7")


def write_plots(folder: PathLike, evaluation: Evaluation, inputs: Sequence[PathLike] = ()) -> None:
    """Draw both plots into `folder`, but never over one of `inputs`."""
    for name, plot in (("precision_recall.png", plot_curves), ("errors.png", plot_errors)):
        refuse_overwrite(Path(folder, name), inputs)
        plot(Path(folder, name), evaluation)


def plot_curves(path: PathLike, evaluation: Evaluation) -> None:
    """Every class's curve and their mean. The commonest classes are named, with a dot at the best F1."""
    classes = _commonest_first(evaluation)
    named = sorted(classes[:_NAMED_CURVES], key=lambda entry: -(entry.ap or 0))
    with figure(path, 9, 6) as canvas:
        axes = canvas.subplots()
        mean = np.mean([entry.curve for entry in evaluation.classes if entry.ap is not None], 0)
        lines = axes.plot(RECALL_STEPS, mean, "k", linewidth=3, zorder=3)
        labels = [f"mean  {evaluation.map:.1%}"]
        for number, entry in enumerate(named):
            colour, style = colormaps["tab10"](number % 10), "-" if number < 10 else "--"
            lines += axes.plot(RECALL_STEPS, entry.curve, style, color=colour, linewidth=1.2)
            labels.append(f"{literal(entry.name)}  {entry.ap:.1%}")
            if entry.confidence is not None:
                axes.plot(entry.recall, entry.precision, "o", color=colour, markersize=4)
        if rest := classes[_NAMED_CURVES:]:
            curves = np.transpose([entry.curve for entry in rest])
            lines += axes.plot(RECALL_STEPS, curves, color="0.88", linewidth=0.7, zorder=1)[:1]
            labels.append(f"{len(rest)} rarer classes")
        title = f"Precision and recall at IoU {evaluation.iou_thresholds[0]:g}; dots mark the best F1"
        axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        heading = "AP, " + evaluation.title.replace(", ", "\n", 1)
        axes.legend(lines, labels, title=heading, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)


def plot_errors(path: PathLike, evaluation: Evaluation) -> None:
    """For the mean and each of the commonest classes, a stacked bar of its detections and a bar of its misses."""
    classes = sorted(
        _commonest_first(evaluation)[:_ERROR_BARS], key=lambda entry: -entry.errors["correct"] / entry.objects
    )
    counts = np.array([list(entry.errors.values()) for entry in classes])
    own = np.column_stack(
        [
            counts[:, :-1] / counts[:, :-1].sum(1, keepdims=True).clip(1),
            counts[:, -1] / [entry.objects for entry in classes],
        ]
    )
    *shares, missed = np.vstack([list(evaluation.errors.values()), own]).T
    rows = np.append(-0.5, np.arange(len(classes)) + 1)
    with figure(path, 10.5, 2 + 0.22 * len(rows)) as canvas:
        axes, side = canvas.subplots(1, 2, sharey=True, width_ratios=(4, 1))
        starts = np.cumsum(shares, 0) - shares
        for kind, colour, share, start in zip(ERROR_KINDS[:-1], _ERROR_COLOURS, shares, starts, strict=True):
            axes.barh(rows, share, left=start, color=colour, label=f"{kind} {share[0]:.1%}")
        side.barh(rows, missed, color="0.4")
        axes.set_yticks(rows, ["mean", *(f"{literal(entry.name)} ({entry.objects})" for entry in classes)])
        axes.set(title="Each class's N best detections, where N is its number of objects", ylim=(rows[-1] + 0.7, -1.2))
        side.set(title=f"Objects missed {missed[0]:.1%}")
        for each in (axes, side):
            each.set(xlim=(0, 1))
            each.xaxis.set_major_formatter(PercentFormatter(1))
        canvas.legend(loc="outside lower center", ncols=len(shares), frameon=False, columnspacing=1)


def _commonest_first(evaluation: Evaluation) -> list[ClassScore]:
    return sorted((entry for entry in evaluation.classes if entry.objects), key=lambda entry: -entry.objects)
