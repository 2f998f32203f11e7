"""The `doctor` command."""

from typing import Any

from yolo_engine.cli.common import Json, write_json


def run(json: Json = None) -> None:
    """Say which kernels are in use, and why."""
    import platform
    from importlib.metadata import version

    import torch

    from yolo_engine.ops import backend, cuda

    report = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "ncnn": version("ncnn"),
        "cpu_kernels": backend.cpu_kernels(),
        "cpu_kernels_available": backend.available(),
        "cpu_problem": backend.why_missing("cpu"),
        "threads": torch.get_num_threads(),
        "cuda_kernels": backend.cuda_module() is not None,
        "cuda_problem": backend.why_missing("cuda"),
        "torch_cuda": torch.version.cuda,
        "gpus": [
            {"name": torch.cuda.get_device_name(index), "problem": cuda.problem(torch.device("cuda", index))}
            for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        ],
    }
    if json:
        write_json(json, report)
    if json != "-":
        _print_cpu(report)
        _print_cuda(report)


def _print_cpu(report: dict[str, Any]) -> None:
    print(f"Python {report['python']}, torch {report['torch']}, ncnn {report['ncnn']}, {report['threads']} threads")
    print(f"CPU kernels: {report['cpu_kernels']} (this machine can run {', '.join(report['cpu_kernels_available'])})")
    if report["cpu_problem"]:
        print(f"The C++ kernels are missing: {report['cpu_problem']}\nInstall GCC or Clang, then install again.")


def _print_cuda(report: dict[str, Any]) -> None:
    if report["cuda_kernels"]:
        print("CUDA kernels: built")
    else:
        print(f"CUDA kernels: not built: {report['cuda_problem']}")
        print("For an NVIDIA GPU, put a working nvcc on PATH or set CUDA_HOME, then install again.")
    if not report["gpus"]:
        print("GPUs: none that torch can see" if report["torch_cuda"] else "GPUs: this build of torch has no CUDA")
    for index, gpu in enumerate(report["gpus"]):
        print(f"cuda:{index}: {gpu['name']}, {'without' if gpu['problem'] else 'with'} the CUDA kernels")
        if gpu["problem"] and report["cuda_kernels"]:
            print(f"  {gpu['problem']}")
            print("  Install again with an nvcc no newer than the driver, and this GPU in TORCH_CUDA_ARCH_LIST.")
