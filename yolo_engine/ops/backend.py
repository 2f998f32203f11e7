"""Which kernels run, and on how many threads."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from yolo_engine.errors import InputError, notice

_load_errors: dict[str, str] = {}

try:
    import yolo_engine.ops._cpu as cpu
except ImportError as error:
    _load_errors["cpu"] = str(error)

_selected = "reference"
_pid = os.getpid()
_alone = ContextVar("alone", default=False)


@cache
def cuda_module() -> Any:
    """The compiled CUDA module, or None. It is loaded on first use, which programs on the CPU never pay for."""
    try:
        return import_module("yolo_engine.ops._cuda")
    except ImportError as error:
        _load_errors["cuda"] = str(error)
        return None


def why_missing(kind: str) -> str | None:
    """Why the "cpu" or "cuda" module could not be loaded, or None if nothing went wrong."""
    if kind == "cuda":
        cuda_module()
    if kind not in _load_errors:
        return None
    record = Path(__file__).with_name("_build.json")
    return (json.loads(record.read_text()) if record.exists() else {}).get(kind, _load_errors[kind])


def available() -> list[str]:
    """The CPU kernels that can run here, best first."""
    return [*([] if "cpu" in _load_errors else cpu.instruction_sets()), "reference"]


def select(name: str) -> None:
    """Use one of `available()` from now on, in every thread."""
    global _selected
    if name not in available():
        raise InputError(f"YOLO_ENGINE_CPU_KERNELS: '{name}' cannot run here; choose from {', '.join(available())}")
    if name != "reference":
        cpu.select(name)
    _selected = name


def cpu_kernels() -> str:
    """The kernels in use on the CPU: "avx512", "avx2", "neon", "baseline", or "reference" for plain Python."""
    return _selected


def native() -> bool:
    """Whether compiled kernels are in use. If they are missing, the first call says so."""
    if _selected != "reference":
        return True
    _explain_once()
    return False


@cache
def _explain_once() -> None:
    if why_missing("cpu"):
        notice("The C++ kernels are not built, so their slow Python twins run. `yolo-engine doctor` says why.")


def forked() -> bool:
    """Whether this process is a fork, in which GNU OpenMP would wait for its parent's threads for ever."""
    return os.getpid() != _pid


def threads() -> int:
    """As many threads as torch may use or, if it is not loaded, as OMP_NUM_THREADS or the processor allows."""
    if _alone.get() or forked():
        return 1
    count = getattr(sys.modules.get("torch"), "get_num_threads", None)
    if count:
        return count()
    return os.cpu_count() or 1 if "cpu" in _load_errors else cpu.default_threads()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep the kernels that this thread calls from starting others."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


select(os.environ.get("YOLO_ENGINE_CPU_KERNELS") or available()[0])
