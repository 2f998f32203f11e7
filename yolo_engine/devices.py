"""Which device does the work. A GPU must pass a self-test first, and torch is imported only when it is needed."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_engine.errors import GpuMemoryError, InputError, notice
from yolo_engine.ops import backend

if TYPE_CHECKING:
    import torch


def default_is_gpu() -> bool:
    """Whether `choose_device(None)` gives a GPU. torch is slow to import, so it is asked only if there is a driver."""
    if "torch" not in sys.modules and not Path("/dev/kfd").exists():  # AMD's
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return False
    try:
        return choose_device(None).type != "cpu"
    except ImportError:
        return False


def choose_device(name: str | torch.device | None, local_rank: int | None = None) -> torch.device:
    """The named device, or by default a GPU if there is one that works.

    A GPU that fails its self-test is refused if it was named. Otherwise the CPU takes over what failed, with a notice.
    The processes of torchrun give their `local_rank`, and take the machine's GPUs in turn. That GPU becomes the
    current one, which None and "cuda" mean from then on. They must all use one kind of device, so there a card that
    torch cannot use is refused too, unless CUDA does not start at all.
    """
    import torch

    count = 0 if str(name) == "cpu" else torch.cuda.device_count()
    if name is None and not count:
        return torch.device("cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(count))]
    if torch.backends.mps.is_available():
        present.append("mps:0")
    if name is not None and str(name) not in present and f"{name}:0" not in present:
        raise InputError(f"there is no device '{name}' here; choose from {', '.join(present)}")
    device = torch.device(name or "cuda")
    if device.type != "cuda":
        return device
    if device.index is None:
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        device = torch.device("cuda", current if local_rank is None else local_rank % count)

    torch_problem, kernel_problem = gpu_problems(device)
    advice = "`yolo-engine doctor` says more"
    if torch_problem and name is None and (local_rank is None or not torch.cuda.is_initialized()):
        _notice_once(f"torch cannot use {device} ({torch_problem}), so the CPU does the work; {advice}.")
        return torch.device("cpu")
    if torch_problem:
        raise InputError(f"torch cannot use {device} ({torch_problem}); choose the device cpu; {advice}")
    if kernel_problem and name is not None and backend.cuda_module():
        raise InputError(f"the CUDA kernels fail on {device} ({kernel_problem}); leave the device out; {advice}")
    if local_rank is not None:
        torch.cuda.set_device(device)
    return device


@cache
def gpu_problems(device: torch.device) -> tuple[str | None, str | None]:
    """What stops torch on this GPU, and what stops our CUDA kernels."""
    from yolo_engine.ops import self_test

    kernel_problem = self_test.kernel_problem(device)  # first, since a kernel that crashes takes torch down with it
    return self_test.torch_problem(device), kernel_problem


_notice_once = cache(notice)


@contextmanager
def on_out_of_memory(advice: str) -> Iterator[None]:
    """Turn torch's paragraph about a full GPU into one line that says what to lower."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GpuMemoryError(f"the GPU is out of memory; {advice}") from error
