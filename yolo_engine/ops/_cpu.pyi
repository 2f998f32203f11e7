from collections.abc import Callable, Sequence

from numpy import ndarray

_Size = tuple[int, int]
_Norm = tuple[ndarray, ndarray, ndarray, float, float]  # scale, bias, the batch's statistics, epsilon and slope
_Threads = Callable[[], int]

class Program:
    def __init__(
        self, steps: list[bytes], stages: Sequence[tuple[int, int, int]], input: bytes, arena_floats: int, /
    ) -> None: ...
    def workspace_floats(self, threads: int, /) -> int: ...
    def run(
        self,
        weights: ndarray,
        workspace: ndarray,
        threads: int,
        image: ndarray | None,
        letterbox: bool,
        seconds: ndarray | None,
        /,
    ) -> None: ...

def processor() -> tuple[int, int, bool]: ...
def pack(step: bytes, kernel: ndarray, gain: ndarray | None, weights: ndarray, threads: int, /) -> None: ...
def spin(rounds: int, /) -> float: ...
def instruction_sets() -> list[str]: ...
def default_threads() -> int: ...
def select(name: str, /) -> None: ...
def box_iou(a: ndarray, b: ndarray, threads: _Threads, /) -> ndarray: ...
def nms(
    boxes: object,
    scores: object,
    class_ids: object,
    threshold: float,
    beta: float,
    limit: int,
    threads: _Threads,
    /,
) -> ndarray | None: ...
def postprocess(
    outputs: list[ndarray],
    heads: list[bytes],
    size: _Size,
    image_sizes: Sequence[_Size] | None,
    letterbox: bool,
    conf: float,
    iou: float,
    beta: float,
    agnostic: bool,
    limit: int,
    best_class: bool,
    best_in_cell: bool,
    clip: bool,
    threads: _Threads,
    /,
) -> tuple[ndarray, ndarray, ndarray, ndarray] | None: ...
def preprocess(images: Sequence[ndarray], out: ndarray, letterbox: bool, threads: _Threads, /) -> None: ...
def augment(
    image: ndarray,
    window: Sequence[float],
    out: ndarray,
    flip: bool,
    hue: float,
    saturation: float,
    exposure: float,
    fill: Sequence[float] | None,
    /,
) -> None: ...

has_openmp: bool

def convolve(method: str, x: ndarray, weights: ndarray, stride: int, y: ndarray, threads: int, /) -> None: ...
def convolve_backward(
    method: str,
    x: ndarray,
    weights: ndarray,
    stride: int,
    d_y: ndarray,
    d_x: ndarray | None,
    d_weights: ndarray | None,
    threads: int,
    /,
) -> None: ...
def normalize(x: ndarray, norm: _Norm, y: ndarray, threads: int, /) -> None: ...
def normalize_backward(
    x: ndarray, norm: _Norm, d_y: ndarray, d_x: ndarray, d_scale: ndarray, d_bias: ndarray, threads: int, /
) -> None: ...
def dropout(x: ndarray, probability: float, seed: int, y: ndarray, threads: int, /) -> None: ...
