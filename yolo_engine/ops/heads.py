"""From a network's raw outputs to boxes."""

from collections.abc import Sequence

from yolo_engine.defaults import CONF, IOU
from yolo_engine.ops import checks
from yolo_engine.ops.dispatch import route
from yolo_engine.ops.types import Array, BoxBatch, Head, Size


def postprocess(
    outputs: Sequence[Array],
    heads: Sequence[Head],
    size: Size,
    image_sizes: Sequence[Size] | None = None,
    *,
    letterbox: bool = False,
    conf: float = CONF,
    iou: float = IOU,
    diou_beta: float | None = None,
    agnostic: bool = False,
    max_detections: int | None = None,
    best_class: bool = False,
    best_in_cell: bool = False,
    clip: bool = True,
) -> BoxBatch:
    """Threshold, decode and suppress a whole batch in one call, in float32. Each image's boxes come best first.

    On a GPU nothing waits for the device, so the result has room for every box and class, or for `max_detections`.

    Args:
        outputs: each head's raw input, as `Network` returns them.
        heads: how to read them; `Network.architecture.heads`.
        size: the network's input.
        image_sizes: each image's size, in whose pixels the boxes are given. By default, `size`.
        letterbox: whether `preprocess` was asked to letterbox them.
        conf: each box and class whose score is strictly above this is a candidate, unless something in it is not
            finite. Equal scores rank by head, slot, row, column and class.
        iou, diou_beta, max_detections: as in `nms`, for each image. Overlap is measured in fractions of the image,
            before clipping, as in Darknet.
        agnostic: let boxes suppress those of other classes too.
        best_class: read only each box's best class.
        best_in_cell: read only the box of highest objectness in each cell of each head.
        clip: clip the final boxes to the image.
    """
    checks.fraction("conf", conf)
    checks.fraction("iou", iou)
    checks.size(size)
    beta, limit = checks.suppression(iou, diou_beta, max_detections)
    rules = letterbox, conf, iou, beta, agnostic, limit, best_class, best_in_cell, clip
    return route(outputs[0] if len(outputs) else None).postprocess(outputs, heads, size, image_sizes, *rules)


def decode(
    outputs: Sequence[Array],
    heads: Sequence[Head],
    size: Size,
    image_sizes: Sequence[Size] | None = None,
    *,
    letterbox: bool = False,
    conf: float = CONF,
    best_class: bool = False,
    best_in_cell: bool = False,
) -> BoxBatch:
    """Every candidate, best first, with no suppression and no clipping. The arguments are those of `postprocess`."""
    return postprocess(
        outputs, heads, size, image_sizes, letterbox=letterbox, conf=conf, iou=1.0, best_class=best_class,
        best_in_cell=best_in_cell, clip=False,
    )  # fmt: skip
