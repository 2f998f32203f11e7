"""The real CUDA kernels, launchers and bindings, built by a C++ compiler and run on CPU tensors.

Under AddressSanitizer (see .ci/cuda), set YOLO_ENGINE_SANITIZE=1 to have them built for it.
"""

import ctypes
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import pytest
import torch

from yolo_engine.ops import cuda, gpu

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
SANITIZE = bool(os.environ.get("YOLO_ENGINE_SANITIZE"))
STREAM = 0x5EED


class Controls(ctypes.Structure):
    """Mirrors Controls in runtime.cpp."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("multiprocessors", "failing_call", "removed_line")),
        ("removed_file", ctypes.c_char * 64),
        *((name, ctypes.c_int64) for name in ("stream", "calls", "launches", "waits", "team_waits")),
    )


def build():
    """The module's path. It is kept under build/, by a hash of all that goes into it."""
    pybind11 = pytest.importorskip("pybind11")
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-fPIC", "-fvisibility=hidden"]
    compiler += ["-ffp-contract=off", "-fno-strict-aliasing", f"-I{HERE / 'include'}"]
    checks = ["-fsanitize=address,alignment,bounds,shift", "-fno-sanitize-recover=all", "-g1"] if SANITIZE else []
    flags = {
        CSRC / "cuda/bindings.cpp": [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"],
        **{source: ["-O1", *checks, "-x", "c++"] for source in sorted(CSRC.glob("cuda/*.cu"))},
        HERE / "runtime.cpp": ["-O2", *(["-DEMULATION_ASAN"] if SANITIZE else [])],
    }
    sources = sorted([*CSRC.glob("c[ou]*/*"), *HERE.glob("include/*"), HERE / "runtime.cpp"])
    digest = hashlib.sha256(repr((compiler, flags)).encode() + b"".join(path.read_bytes() for path in sources))
    target = CSRC.parent / "build/emulation" / f"{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as temp, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = {source: Path(temp, f"{source.name}.o") for source in flags}
        commands = [[*compiler, *flags[source], "-c", source, "-o", objects[source]] for source in flags]
        list(pool.map(subprocess.check_call, commands))
        subprocess.check_call([*compiler, *checks, "-shared", *objects.values(), "-o", Path(temp, "module")])
        Path(temp, "module").replace(target)
    return target


@cache
def load():
    if sys.platform != "linux":
        pytest.skip("the emulator needs Linux")
    path = build()
    spec = importlib.util.spec_from_file_location("tests.emulation._cuda", path)
    kernels = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernels)
    return kernels, Controls.in_dll(ctypes.CDLL(path), "emulation_controls")


@contextmanager
def emulated(multiprocessors=6):
    """Let CPU tensors pass for those of a GPU, and yield the emulator's controls."""
    (kernels, controls), workspace = load(), cuda._workspace
    ctypes.memset(ctypes.addressof(controls), 0, ctypes.sizeof(controls))
    controls.multiprocessors, controls.stream = multiprocessors, STREAM
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "kernels", kernels)
        patch.setattr(cuda, "_workspace", lambda device: lambda size: workspace(device)(size).fill_(0xA5))
        patch.setattr(gpu, "kernels_for", lambda tensor: cuda)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: STREAM, raising=False)
        yield controls
