"""The metrics file, with a row for every step, and the chart drawn from it."""

import csv
from pathlib import Path
from typing import Any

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
        top: list[Any] = ["loss", "loss", "map" if len(measured) else "loss"]
        with figure(path, 11, 6.5) as canvas:
            panels = canvas.subplot_mosaic([top, list(PARTS)], height_ratios=[3, 2])
            for name in ("loss", *PARTS):
                values = means[:, COLUMNS.index(name)]
                panels[name].plot(means[:, 0], values)
                panels[name].set_title("Loss per image" if name == "loss" else f"Its {name} part")
                # The first steps' loss can be a hundred times the rest, so it runs off the top of the chart.
                if len(values) >= 10 and (spread := np.ptp(settled := values[len(values) // 10 :])):
                    panels[name].set_ylim(max(values.min() - spread / 10, 0), settled.max() + spread / 2)
            if len(measured):
                panels["map"].plot(measured[:, 0], measured[:, COLUMNS.index("map")], marker="o", clip_on=False)
                panels["map"].set(title="Validation mAP at IoU 0.5", ylim=(0, 1))
            for panel in panels.values():
                panel.set_xlabel("step")
                panel.grid(alpha=0.3)

    def _rows(self) -> list[list[str]]:
        """Whole rows only: a kill may cut the last one short."""
        if not self.path.exists():
            return []
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            return [row for row in csv.reader(file) if len(row) == len(COLUMNS) and row[0].isdigit()]
