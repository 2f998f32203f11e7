"""The choice of a device, and the self-test behind it, with faults planted in the emulator."""

import ctypes
from types import SimpleNamespace

import pytest
import torch

from tests.emulation.machine import emulated_machine
from yolo_engine import InputError
from yolo_engine.devices import choose_device, default_is_gpu
from yolo_engine.ops import cuda, gpu, self_test

CPU, FIRST, SECOND = map(torch.device, ("cpu", "cuda:0", "cuda:1"))
NO_CODE = torch.AcceleratorError("CUDA error: no kernel image is available\nCUDA kernel errors might be asynchronous")
OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old")


@pytest.fixture
def machine():
    with emulated_machine() as state:
        yield state


def plant(monkeypatch, name, fault):
    """Run `fault(kernel, *arguments)` in the place of one kernel."""
    kernels = SimpleNamespace(**vars(cuda.kernels))
    real = getattr(kernels, name)
    setattr(kernels, name, lambda *arguments: fault(real, *arguments))
    monkeypatch.setattr(cuda, "kernels", kernels)


def nudge(find_address):
    def fault(kernel, *arguments):
        kernel(*arguments)
        ctypes.c_float.from_address(find_address(arguments)).value += 0.001

    return fault


FAULTS = {
    "preprocess": nudge(lambda arguments: arguments[1][0]),
    "box_iou": nudge(lambda arguments: arguments[2]),
    "nms": lambda kernel, *arguments: kernel(*arguments) - 1,
    "postprocess": nudge(lambda arguments: arguments[-4][1]),
}


def test_a_sound_gpu_is_tested_once_with_blocks_that_work_together(machine, caplog):
    assert (choose_device(None), choose_device("cuda"), default_is_gpu()) == (FIRST, FIRST, True)
    assert gpu._kernels_at(FIRST) is cuda
    assert (machine.tested, caplog.messages) == ([0, 0], [])  # our kernels, and torch
    assert machine.controls.team_waits > 0


def test_the_cpu_and_unknown_names_need_no_test(machine):
    assert choose_device("cpu") == CPU
    with pytest.raises(InputError, match=r"no device 'cuda:2' here; choose from cpu, cuda:0, cuda:1"):
        choose_device("cuda:2")
    machine.cards = 0
    assert (choose_device(None), machine.tested) == (CPU, [])


@pytest.mark.parametrize("kernel", FAULTS)
def test_a_wrong_answer_sends_boxes_to_the_cpu_or_refuses_a_named_gpu(machine, monkeypatch, caplog, kernel):
    with monkeypatch.context() as patch:
        plant(patch, kernel, FAULTS[kernel])
        assert [gpu._kernels_at(choose_device(None)) for _ in range(2)] == [None, None]
    (message,) = caplog.messages
    assert f"cuda:0 ({kernel} differs from the CPU's answer)" in message
    with pytest.raises(InputError, match=rf"^the CUDA kernels fail on cuda:0 \({kernel} differs[^\n]*$"):
        choose_device("cuda")


def test_the_failure_of_any_cuda_call_is_caught(machine):
    assert self_test.kernel_problem(FIRST) is None
    for failing in range(1, machine.controls.calls + 1):
        machine.controls.calls, machine.controls.failing_call = 0, failing
        assert self_test.kernel_problem.__wrapped__(FIRST).endswith("an injected failure")


def test_the_test_is_not_disturbed_by_tracing(machine):
    with torch._subclasses.FakeTensorMode(), torch.autocast("cpu"):
        assert (self_test.kernel_problem(FIRST), self_test.torch_problem(FIRST)) == (None, None)


def test_a_named_gpu_runs_the_network_when_our_kernels_were_never_built(machine, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(cuda, "kernels", None)
        assert gpu._kernels_at(choose_device("cuda:1")) is None
    (message,) = caplog.messages
    assert "cuda:1 (no nvcc)" in message


@pytest.mark.parametrize("error", [NO_CODE, OLD_DRIVER, AssertionError("libcudart functions unavailable")])
def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu_or_is_refused(machine, caplog, cli, error):
    machine.torch_errors[0] = error
    assert (default_is_gpu(), choose_device(None), choose_device("cuda:1")) == (False, CPU, SECOND)
    (message,) = caplog.messages
    assert str(error).splitlines()[0] in message and "\n" not in message
    status, _, err = cli("detect", "yolov2-nano", "--device", "cuda", "--json", "-")
    assert (status, err.count("\n")) == (2, 1)
    assert err.startswith("error: torch cannot use cuda:0")


def test_the_processes_of_torchrun_take_the_gpus_in_turn_and_never_split_between_kinds(machine):
    assert [choose_device(None, rank) for rank in (2, 0, 1)] == [FIRST, FIRST, SECOND]
    assert choose_device(None) == SECOND
    machine.cards, machine.torch_errors[2] = 3, NO_CODE
    with pytest.raises(InputError, match="torch cannot use cuda:2"):
        choose_device(None, 2)


def test_with_a_driver_too_old_all_of_torchruns_processes_take_the_cpu(machine):
    machine.starts, machine.torch_errors = False, dict.fromkeys(range(2), OLD_DRIVER)
    assert [choose_device(None, rank) for rank in range(2)] == [CPU, CPU]


def test_a_card_that_real_torch_counts_but_cannot_start_is_reported_in_a_line():
    problem = self_test.torch_problem(torch.device("cuda", torch.cuda.device_count()))
    assert problem and "\n" not in problem
