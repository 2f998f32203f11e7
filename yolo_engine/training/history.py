"""The metrics file, with a row for every step, and the chart drawn from it."""

import csv
import math
from pathlib import Path

import numpy as np

from yolo_engine.files import atomic_path
from yolo_engine.training.losses import PARTS

COLUMNS = ("step", "rate", "loss", *PARTS, "map", "seconds")
CHART_POINTS = 150


class History:
    """A CSV file of COLUMNS."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def rewind(self, step: int) -> None:
        """Start the file, or drop its rows after `step`, which a killed run wrote past its checkpoint."""
        kept = [row for row in self._rows() if int(row[0]) <= step]
        with atomic_path(self.path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([COLUMNS, *kept])

    def add(self, step: int, values: dict[str, float | None]) -> None:
        """Record one step. A value of None leaves its cell empty."""
        cells = ["" if values[name] is None else f"{values[name]:.6g}" for name in COLUMNS[1:]]
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow([step, *cells])

    def draw(self, path: Path) -> None:
        """Chart the loss and its parts, averaged over runs of steps, with mAP beside them if there is any."""
        from yolo_engine.plotting import figure  # a second to import, which the first step need not wait for

        table = np.array([[float(cell or "nan") for cell in row] for row in self._rows()]).reshape(-1, len(COLUMNS))
        if not len(table):
            return
        measured = table[~np.isnan(table[:, COLUMNS.index("map")])]
        means = np.array([run.mean(0) for run in np.array_split(table, min(len(table), CHART_POINTS))])
        with figure(path, 10 if len(measured) else 6, 4) as canvas:
            axes = canvas.subplots(1, 2 if len(measured) else 1, squeeze=False)[0]
            for name in ("loss", *PARTS):
                axes[0].plot(means[:, 0], means[:, COLUMNS.index(name)], label="total" if name == "loss" else name)
            axes[0].set(xlabel="step", title="Loss per image", yscale="log")
            # The first steps' loss can be a hundred times the rest, so it runs off the top of the chart.
            if (settled := means[math.ceil(len(means) / 10) :, COLUMNS.index("loss")]).any():
                axes[0].set_ylim(top=min(axes[0].get_ylim()[1], 1.25 * settled.max()))
                parts = means[:, [COLUMNS.index(name) for name in PARTS]]
                axes[0].set_ylim(bottom=0.8 * parts[parts > 0].min())
            axes[0].legend()
            if len(measured):
                axes[1].plot(measured[:, 0], measured[:, COLUMNS.index("map")], marker="o", clip_on=False)
                axes[1].set(xlabel="step", title="Validation mAP at IoU 0.5", ylim=(0, 1))
            for axis in axes:
                axis.grid(alpha=0.3)

    def _rows(self) -> list[list[str]]:
        """Whole rows only: a kill may cut the last one short."""
        if not self.path.exists():
            return []
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            return [row for row in csv.reader(file) if len(row) == len(COLUMNS) and row[0].isdigit()]
