"""A machine with GPUs, as the choice of a device sees it. Their self-tests really run, on the emulator."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from tests import emulation
from yolo_engine import devices
from yolo_engine.ops import backend, cuda, gpu, self_test

_CACHED = devices.gpu_problems, devices._notice_once, self_test.kernel_problem, gpu._kernels_at


@contextmanager
def emulated_machine():
    """Yield its state, for a test to change. `torch_errors` holds what torch raises on each card, by index."""
    attempt, convolve = self_test._attempt, self_test._compare_convolution

    def on_the_cpu(test, device):
        def failing(_):
            raise machine.torch_errors[device.index]

        machine.tested.append(device.index)
        broken = test is convolve and device.index in machine.torch_errors
        return attempt(failing if broken else test, torch.device("cpu"))

    with emulation.emulated() as controls, pytest.MonkeyPatch.context() as patch:
        machine = SimpleNamespace(cards=2, current=0, starts=True, torch_errors={}, tested=[], controls=controls)
        patch.setattr(self_test, "_attempt", on_the_cpu)
        patch.setattr(backend, "cuda_module", lambda: cuda.kernels)
        patch.setattr(backend, "why_missing", lambda kind: None if kind == "cpu" or cuda.kernels else "no nvcc")
        patch.setattr(torch.cuda, "device_count", lambda: machine.cards)
        patch.setattr(torch.cuda, "is_initialized", lambda: machine.starts and bool(machine.tested))
        patch.setattr(torch.cuda, "current_device", lambda: machine.current)
        patch.setattr(torch.cuda, "set_device", lambda device: setattr(machine, "current", device.index))
        patch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        _forget()
        try:
            yield machine
        finally:
            _forget()


def _forget():
    for function in _CACHED:
        function.cache_clear()
