"""The picture that helps to choose k, after Figure 2 of the YOLOv2 paper."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from yolo_engine.anchors.kmeans import Clusters, average_iou
from yolo_engine.files import PathLike
from yolo_engine.plotting import figure

_OURS, _CURRENT = "tab:blue", "tab:orange"


def plot_sweep(
    path: PathLike,
    sizes: np.ndarray,
    sweep: Sequence[Clusters],
    chosen: Clusters,
    current: np.ndarray | None = None,
    aspect: float = 1.0,
) -> None:
    """Draw average IoU against k, the `chosen` anchors as boxes, and where they lie among the boxes' sizes.

    Sizes are fractions of an input that is `aspect` times as wide as high. `current` is a cfg's anchors.
    """
    with figure(path, 13, 4.4) as canvas:
        curve, boxes, cloud = canvas.subplots(1, 3)
        _draw_curve(curve, sweep, chosen)
        _draw_sizes(cloud, sizes)
        if current is not None:
            curve.plot(len(current), average_iou(sizes, current), "s", color=_CURRENT, label="the cfg's anchors")
            _draw_anchors(boxes, cloud, current, _CURRENT, "--")
        _draw_anchors(boxes, cloud, chosen.anchors, _OURS, "-")
        curve.legend(loc="lower right")
        boxes.add_patch(Rectangle((0, 0), 1, 1, fill=False, edgecolor="0.6"))
        boxes.autoscale()
        boxes.set(title=f"Anchors at k = {len(chosen.anchors)}, within the input", aspect=1 / aspect)
        boxes.set_axis_off()


def _draw_curve(axes: Axes, sweep: Sequence[Clusters], chosen: Clusters) -> None:
    axes.plot([len(each.anchors) for each in sweep], [each.avg_iou for each in sweep], "o-", color=_OURS, markersize=4)
    k = len(chosen.anchors)
    axes.plot(
        k, chosen.avg_iou, "o", color=_OURS, markersize=12, fillstyle="none", label=f"k = {k}: {chosen.avg_iou:.1%}"
    )
    axes.set(title="Average IoU with the best anchor", xlabel="k")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def _draw_sizes(axes: Axes, sizes: np.ndarray) -> None:
    axes.hexbin(*sizes.T, gridsize=45, xscale="log", yscale="log", bins="log", mincnt=1, cmap="Greys", linewidths=0)
    axes.set(title=f"Anchors among {len(sizes):,} boxes", xlabel="width / input width", ylabel="height / input height")


def _draw_anchors(boxes: Axes, cloud: Axes, anchors: np.ndarray, colour: str, style: str) -> None:
    for width, height in anchors:
        corner = (0.5 - width / 2, 0.5 - height / 2)
        boxes.add_patch(Rectangle(corner, width, height, fill=False, edgecolor=colour, linestyle=style, linewidth=1.4))
    cloud.scatter(
        anchors[:, 0], anchors[:, 1], s=55, color=colour, edgecolors="white", marker="o" if style == "-" else "s"
    )
