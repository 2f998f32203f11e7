import json
from types import SimpleNamespace

import pytest
import torch

from yolo_engine.ops import backend, cuda


@pytest.fixture
def machine(monkeypatch):
    """Describes the GPUs that torch sees, by what stops the kernels on each, and why the module is missing."""

    def describe(problems, missing=None):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(problems))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(problems))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(cuda, "problem", lambda device: problems[device.index])
        monkeypatch.setattr(backend, "cuda_module", lambda: None if missing else SimpleNamespace())
        monkeypatch.setattr(backend, "why_missing", {"cuda": missing}.get)

    return describe


def test_json_names_the_kernels_in_use(cli):
    done = cli("doctor", "--json", "-")
    report = json.loads(done.out)
    assert (done.status, report["cpu_kernels"]) == (0, backend.cpu_kernels())
    assert report["cuda_kernels"] is (report["cuda_problem"] is None)


def test_a_missing_module_comes_with_its_cause_and_cure(cli, machine, tmp_path):
    machine([], missing="nvcc was not found")
    out = cli("doctor", "--json", tmp_path / "report.json").out
    assert "CUDA kernels: not built: nvcc was not found" in out
    assert "CUDA_HOME" in out
    assert json.loads((tmp_path / "report.json").read_text())["gpus"] == []


def test_each_gpu_is_judged_by_itself(cli, machine):
    machine([None, "no kernel image is available"])
    out = cli("doctor").out
    assert "cuda:0: Card 0, with the CUDA kernels\ncuda:1: Card 1, without the CUDA kernels\n  no kernel image" in out
    assert "TORCH_CUDA_ARCH_LIST" in out
