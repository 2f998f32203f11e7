from collections.abc import Callable, Sequence

from torch import Tensor

_View = tuple[int, int, Sequence[int], Sequence[int]]  # address, dtype, shape, strides
_Records = bytes | int  # or their address on the device
_Workspace = Callable[[int], Tensor]

def probe() -> None: ...
def box_iou(a: _View, b: _View, out: int, stream: int, /) -> None: ...
def nms(
    boxes: _View,
    scores: _View,
    class_ids: _View | None,
    threshold: float,
    beta: float,
    limit: int,
    kept: int,
    workspace: _Workspace,
    stream: int,
    /,
) -> int: ...
def postprocess(
    inputs: Sequence[_View],
    heads: Sequence[bytes],
    size: tuple[int, int],
    image_sizes: _Records,
    letterbox: bool,
    conf: float,
    iou: float,
    beta: float,
    agnostic: bool,
    limit: int,
    best_class: bool,
    best_in_cell: bool,
    clip: bool,
    thresholds: int,
    found: list[int],
    rows: int,
    workspace: _Workspace,
    stream: int,
    /,
) -> None: ...
def preprocess(images: _Records, out: _View, letterbox: bool, stream: int, /) -> None: ...
