"""The `doctor` command."""

from yolo_engine.cli.common import Json, write_json


def run(json: Json = None) -> None:
    """Say which kernels are in use, and why."""
    import platform

    import torch

    from yolo_engine.ops import backend

    report = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cpu_kernels": backend.cpu_kernels(),
        "cpu_kernels_available": backend.available(),
        "cpu_problem": backend.why_missing("cpu"),
        "threads": torch.get_num_threads(),
        "cuda_kernels": False,
    }
    if json:
        write_json(json, report)
    if json != "-":
        print(f"Python {report['python']}, torch {report['torch']}, {report['threads']} threads")
        print(f"CPU kernels: {backend.cpu_kernels()} (this machine can run {', '.join(backend.available())})")
        if report["cpu_problem"]:
            print(f"The C++ kernels are missing: {report['cpu_problem']}\nInstall GCC or Clang, then install again.")
