"""Build the kernels, test them on the GPU, run compute-sanitizer, and time them against their targets.

The exit status is 0 if every step passed, 1 if one did not, and 2 if none could start. A missed target fails nothing.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
NEEDS = ("torch", "torchvision", "pytest", "hypothesis", "pybind11", "setuptools")
SECONDS = {"build": 110, "tests": 120, "sanitizer": 120, "table": 110}
"""With a few more to start, under eight minutes. What one step leaves over passes to the next."""

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
ON_GPU = "cuda and not emulat"
# Every kernel, type and barrier, on one block and on many, but nothing huge and no graph.
SANITIZED = [
    "tests/ops/test_iou.py::test_equals_the_reference_around_vector_and_tile_edges",
    "tests/ops/test_nms.py::test_float64_stays_float64",
    "tests/ops/test_postprocess.py::test_decode_equals_the_reference",
    "tests/ops/test_preprocess.py::test_a_job_large_enough_for_threads_given_with_strides",
    "tests/ops/test_cuda.py::test_classes_that_begin_and_end_at_tile_edges",
    "tests/ops/test_cuda.py::test_every_box_and_class_may_pass_beside_an_image_with_none",
    "tests/ops/test_cuda.py::test_other_types_are_read_as_the_reference_reads_them",
]
# setup.py outlives a failed compiler, and a GPU test skips where there is no GPU, so neither is proof enough.
BUILD = """
import subprocess, sys, torch
subprocess.run([sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"], check=True)
from yolo_engine.devices import gpu_problems
from yolo_engine.ops import backend
torch_problem, kernel_problem = gpu_problems(torch.device("cuda", 0))
sys.exit(backend.why_missing("cpu") or torch_problem or kernel_problem)
"""


class Job(NamedTuple):
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = {}


def obstacle() -> str | None:
    """Why nothing can run here, if so."""
    if missing := [name for name in NEEDS if importlib.util.find_spec(name) is None]:
        return f"this needs {', '.join(missing)}; install the package's `dev` and `bench` extras"
    import torch

    if not torch.cuda.is_available():
        why = "sees none" if torch.version.cuda else "was built without CUDA"
        return f"this needs an NVIDIA GPU, and torch {torch.__version__} {why}; .ci/cuda checks the kernels without one"
    return None


def find_sanitizer() -> str:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which(f"{home}/bin/compute-sanitizer") or "compute-sanitizer"


def jobs(step: str) -> list[Job]:
    if step == "build":
        return [Job(step, [sys.executable, "-c", BUILD])]
    if step == "tests":
        return [Job(step, [*PYTEST, "-k", ON_GPU, "tests/ops", "tests/runtimes/test_cuda_graph.py"])]
    if step == "table":
        return [Job(step, [sys.executable, "-m", "benchmarks.gpu.table"])]
    # Only our kernels are watched. Without torch's cache each tensor is an allocation, whose end memcheck knows.
    options = ["--error-exitcode", "1", "--report-api-errors", "no", "--kernel-name", "kns=yolo"]
    tests, uncached = [*PYTEST, "-k", ON_GPU, *SANITIZED], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    tools = "memcheck", "racecheck", "synccheck"
    return [Job(tool, [find_sanitizer(), "--tool", tool, *options, *tests], uncached) for tool in tools]


def run(together: Sequence[Job], deadline: float) -> dict[str, str]:
    """Run jobs side by side, print what each said, and return how each ended."""
    verdicts, started = {}, []
    with ExitStack() as stack:
        for name, command, environment in together:
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            variables = {**os.environ, "YOLO_ENGINE_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **environment}
            try:
                process = subprocess.Popen(
                    command, cwd=ROOT, env=variables, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                verdicts[name] = f"not run: {command[0]}: {error.strerror}"
                continue
            stack.callback(stop, process)
            started.append((name, process, log))
        for name, process, log in started:
            try:
                status = process.wait(max(deadline - time.monotonic(), 0))
                verdicts[name] = f"failed with status {status}" if status else "passed"
            except subprocess.TimeoutExpired:
                stop(process)
                verdicts[name] = "out of time; --no-time-limit lets it finish"
            log.seek(0)
            print(log.read(), end="", flush=True)
    return verdicts


def stop(process: subprocess.Popen) -> None:
    """End a job, and the compilers or tests that it started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECONDS, default=SECONDS, help="run just these steps")
    parser.add_argument("--no-time-limit", action="store_true", help="let each step take as long as it needs")
    options = parser.parse_args(arguments)
    start = time.monotonic()
    if problem := obstacle():
        print(f"error: {problem}", file=sys.stderr)
        return 2
    verdicts, deadline = {}, float("inf") if options.no_time_limit else start
    for step, seconds in SECONDS.items():
        deadline += seconds
        if step in options.only and verdicts.get("build", "passed") == "passed":
            print(f"== {step}", flush=True)
            verdicts |= run(jobs(step), deadline)
    print(f"== {time.monotonic() - start:.0f} seconds", *map(": ".join, verdicts.items()), sep="\n")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
