import json
import sys

from tests.emulation.machine import emulated_machine
from yolo_engine.ops import backend, cuda


def test_json_names_the_kernels_in_use(cli):
    done = cli("doctor", "--json", "-")
    report = json.loads(done.out)
    assert (done.status, report["cpu_kernels"]) == (0, backend.cpu_kernels())
    assert report["cuda_kernels"] is (report["cuda_problem"] is None)


def test_a_missing_module_comes_with_its_cause_and_cure(cli, tmp_path, monkeypatch):
    with emulated_machine() as machine, monkeypatch.context() as patch:
        machine.cards = 0
        patch.setattr(cuda, "kernels", None)
        out = cli("doctor", "--json", tmp_path / "report.json").out
    assert "CUDA kernels: not built: no nvcc" in out
    assert "CUDA_HOME" in out
    assert json.loads((tmp_path / "report.json").read_text())["gpus"] == []


def test_each_gpu_is_judged_by_itself(cli):
    with emulated_machine() as machine:
        machine.cards, machine.controls.failing_call = 3, 2
        machine.torch_errors[2] = RuntimeError("no kernel image is available")
        out = cli("doctor").out
    assert "cuda:0: Card 0, without the CUDA kernels, which failed their self-test\n  CUDA, loading a kernel" in out
    assert "TORCH_CUDA_ARCH_LIST" in out
    assert "cuda:1: Card 1, with the CUDA kernels, which passed their self-test" in out
    assert "cuda:2: Card 2, not used, as torch fails on it\n  no kernel image" in out


def test_it_works_without_torch(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, out, _ = cli("doctor")
    assert status == 0 and "torch not installed" in out and "using one needs torch" in out
