"""A small fixed case that a GPU must get right before it answers for a user. The CPU is the judge."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType

import numpy as np
import torch

from yolo_engine.ops import arrays, backend, checks, cpu, cuda
from yolo_engine.ops.types import Array, Head, Rules

_TOLERANCE = 1e-5  # a fault shows far above this, and a last bit is no reason to give up a GPU


@cache
def kernel_problem(device: torch.device) -> str | None:
    """One line on why our CUDA kernels cannot be trusted on this GPU, or None if they can."""
    if cuda.kernels is None:
        return str(backend.why_missing("cuda")).splitlines()[0]
    return _attempt(_compare_kernels, device)


def torch_problem(device: torch.device) -> str | None:
    """One line on why torch cannot run a network on this GPU, or None if it can.

    Only running something tells. torch counts cards that its driver is too old for, and calls a card available that
    it has no code for.
    """
    return _attempt(_compare_convolution, device)


def _attempt(test: Callable[[torch.device], str | None], device: torch.device) -> str | None:
    """A new thread is outside the caller's autocast, stream and tracing, which all belong to a thread."""
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as thread:
        warnings.filterwarnings("ignore", module="torch.cuda")  # paragraphs about the cards that we report in a line
        try:
            return thread.submit(test, device).result()
        except Exception as error:  # torch raises AssertionError and DeferredCudaCallError as well as RuntimeError
            return (str(error).strip() or type(error).__name__).splitlines()[0]


def _compare_convolution(device: torch.device) -> str | None:
    pixels, weights = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4), np.ones((1, 2, 3, 3), np.float32)
    found = torch.conv2d(torch.from_numpy(pixels).to(device), torch.from_numpy(weights).to(device)) + 1
    right = np.allclose(found.cpu().numpy().ravel(), [235, 253, 307, 325], rtol=0.01)  # TF32 may be on
    return None if right else "a convolution gives a wrong answer"


def _compare_kernels(device: torch.device) -> str | None:
    cuda.probe(device)
    found = _answers(cuda, lambda array: torch.from_numpy(array).to(device))
    for name, expected in _answers(cpu, np.asarray).items():
        for ours, right in zip(map(arrays.to_numpy, found[name]), expected, strict=True):
            if ours.shape != right.shape or not np.allclose(ours, right, rtol=_TOLERANCE, atol=_TOLERANCE):
                return f"{name} differs from the CPU's answer"
    return None


def _answers(back_end: ModuleType, send: Callable[[np.ndarray], Array]) -> dict[str, list[Array]]:
    """Every kernel once. A class has more candidates than one block takes, so that blocks must work together."""
    rng = np.random.default_rng(0)
    image = send(rng.integers(0, 256, (13, 17, 3), np.uint8))
    corners = rng.random((600, 2), np.float32) * 60
    boxes, scores = send(np.hstack([corners, corners + 20])), send(rng.random(600, np.float32))
    head = Head("yolo", 2, ((30.0, 40.0), (50.0, 35.0)))
    raw = send(rng.standard_normal((1, head.channels, 14, 14), np.float32))
    rules = Rules(True, 0.1, 0.45, 0.0, False, checks.NO_LIMIT, False, False, True)
    return {
        "preprocess": [back_end.preprocess([image], (16, 16), True, True)],
        "box_iou": [back_end.box_iou(boxes[:40], boxes[40:90])],
        "nms": [back_end.nms(boxes, scores, None, 0.45, 0.0, checks.NO_LIMIT)],
        "postprocess": list(back_end.postprocess([raw], [head], (112, 112), [(4, 3)], *rules).image(0)),
    }
