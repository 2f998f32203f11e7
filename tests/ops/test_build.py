"""setup.py in a copy of the project, with stand-ins for the compilers."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from yolo_engine.ops import backend

pytest.importorskip("pybind11")
setuptools = pytest.importorskip("setuptools")

ROOT = Path(__file__).parents[2]


def test_a_failing_nvcc_leaves_the_cpu_kernels_and_is_reported(tmp_path):
    built = shutil.ignore_patterns("*.so", "_build.json", "__pycache__")
    for folder in ("yolo_engine", "csrc", "cfg"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=built)
    shutil.copy(ROOT / "setup.py", tmp_path)
    stale = tmp_path / "yolo_engine/ops" / Path(backend.cpu.__file__).name.replace("_cpu", "_cuda")
    stale.touch()
    # This C++ compiler answers every request with the CPU module that is already built.
    scripts = {
        "CXX": f'for last; do :; done; ln -sf "{backend.cpu.__file__}" "$last"',
        "CUDACXX": "echo 'unsupported GNU version' >&2; exit 7",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {name: str(tmp_path / name) for name in scripts} | {"TORCH_CUDA_ARCH_LIST": ""}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)

    complaint = "failed with status 7\nunsupported GNU version"
    assert complaint in python("setup.py", "--quiet", "build_ext", "--inplace").stderr
    report = json.loads(python("-m", "yolo_engine", "doctor", "--json", "-").stdout)
    assert (report["cpu_problem"], report["cuda_kernels"], stale.exists()) == (None, False, False)
    assert report["cuda_problem"].endswith(complaint)


@pytest.fixture
def script(monkeypatch):
    """The names in setup.py."""
    monkeypatch.setattr(setuptools, "setup", lambda **options: None)
    monkeypatch.chdir(ROOT)
    return runpy.run_path("setup.py")["gpu_targets"].__globals__


@pytest.fixture
def find_nvcc(script, monkeypatch, tmp_path):
    """Looks for nvcc on a machine with none, given its driver's CUDA version and what stands in for pip."""
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))

    def find(driver, pip=None):
        def get_version(number):
            number._obj.value = driver

        monkeypatch.setattr(script["ctypes"], "CDLL", lambda name: SimpleNamespace(cuDriverGetVersion=get_version))
        monkeypatch.setitem(script, "run", pip or script["run"])
        return script["find_nvcc"](tmp_path)

    return find


@pytest.mark.parametrize(("driver", "bound"), [(13000, "<13.1"), (13020, "<13.3"), (14010, "<14.2")])
def test_with_a_driver_nvcc_is_fetched_no_newer_than_it(find_nvcc, tmp_path, driver, bound):
    nvcc = tmp_path / "toolkit/nvidia/cu13/bin/nvcc"

    def pip(command):
        assert command[-1] == f"cuda-toolkit[nvcc,cccl]>=13,{bound}"
        nvcc.parent.mkdir(parents=True)
        nvcc.touch()

    assert find_nvcc(driver, pip) == str(nvcc)


@pytest.mark.parametrize(
    ("driver", "reason"), [(0, "no NVIDIA driver"), (12080, "driver of CUDA 12.8"), (13000, "none could be fetched")]
)
def test_an_nvcc_that_cannot_be_had_is_a_failure_that_the_install_outlives(
    find_nvcc, script, monkeypatch, driver, reason
):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    with pytest.raises(script["BuildFailure"], match=reason):
        find_nvcc(driver)


@pytest.fixture
def targets(script, monkeypatch):
    gpu_targets = script["gpu_targets"]

    def listing(text):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", text)
        return " ".join(gpu_targets()).replace("-gencode=arch=", "")

    return listing


def test_the_gpus_are_those_of_torch_cuda_arch_list(targets):
    assert targets("") == "compute_75,code=[sm_75,sm_80,sm_90,compute_75]"
    assert targets("6.1;8.6 9.0a") == "compute_86,code=sm_86 compute_90a,code=sm_90a"
    assert targets("Volta;Hopper") == targets("9.0+PTX") == "compute_90,code=[sm_90,compute_90]"
    assert targets("native") == "-arch=native"


@pytest.mark.parametrize(
    ("listed", "message"), [("sm_86", "'sm_86' is not like 8.6"), ("Pascal 7.0", "no GPU from Turing")]
)
def test_a_list_that_names_no_usable_gpu_is_explained(targets, listed, message):
    with pytest.raises(Exception, match=message):
        targets(listed)
