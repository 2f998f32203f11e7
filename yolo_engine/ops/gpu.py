"""Whether the CUDA kernels may answer on a device. torch is imported only once there is such a device to ask about."""

from functools import cache
from types import ModuleType
from typing import Any

from yolo_engine.errors import notice
from yolo_engine.ops.types import Array


def kernels_for(tensor: Array) -> ModuleType | None:
    """`ops.cuda` if it passes its self-test where the tensor lies. A GPU that it fails on gets one notice."""
    return None if tensor.is_cpu else _kernels_at(tensor.device)


@cache
def _kernels_at(device: Any) -> ModuleType | None:
    from yolo_engine.ops import cuda, self_test

    if device.type != "cuda":
        notice(f"There are no kernels for {device.type}, so images and boxes are handled on the CPU.")
    elif problem := self_test.kernel_problem(device):
        notice(
            f"The CUDA kernels cannot run on {device} ({problem}), so images and boxes are copied to "
            "the CPU and back, which is slower. `yolo-engine doctor` says how to get them."
        )
    else:
        return cuda
    return None
