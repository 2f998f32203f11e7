"""The `doctor` command."""

from typing import Any

from yolo_engine.cli.common import Json, write_json


def run(json: Json = None) -> None:
    """Say which kernels are in use, and why."""
    import platform

    from yolo_engine.ops import backend

    report = {
        "python": platform.python_version(),
        **_torch_and_gpus(),
        "cpu_kernels": backend.cpu_kernels(),
        "cpu_kernels_available": backend.available(),
        "cpu_problem": backend.why_missing("cpu"),
        "threads": backend.threads(),
        "cuda_kernels": backend.cuda_module() is not None,
        "cuda_problem": backend.why_missing("cuda"),
    }
    if json:
        write_json(json, report)
    if json != "-":
        _print_cpu(report)
        _print_cuda(report)


def _torch_and_gpus() -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        return {"torch": None, "torch_cuda": None, "gpus": []}
    from yolo_engine.devices import gpu_problems

    gpus = []
    for index in range(torch.cuda.device_count()):
        torch_problem, kernel_problem = gpu_problems(torch.device("cuda", index))
        name = torch.cuda.get_device_name(index) if torch.cuda.is_initialized() else "an NVIDIA GPU"
        gpus.append({"name": name, "torch_problem": torch_problem, "problem": torch_problem or kernel_problem})
    return {"torch": torch.__version__, "torch_cuda": torch.version.cuda, "gpus": gpus}


def _print_cpu(report: dict[str, Any]) -> None:
    print(f"Python {report['python']}, torch {report['torch'] or 'not installed'}, {report['threads']} threads")
    print(f"CPU kernels: {report['cpu_kernels']} (this machine can run {', '.join(report['cpu_kernels_available'])})")
    if report["cpu_problem"]:
        print(f"The C++ kernels are missing: {report['cpu_problem']}\nInstall GCC or Clang, then install again.")


def _print_cuda(report: dict[str, Any]) -> None:
    if report["cuda_kernels"]:
        print("CUDA kernels: built")
    else:
        print(f"CUDA kernels: not built: {report['cuda_problem']}")
        print(
            "For an NVIDIA GPU, install again with its driver in place, or with a working nvcc on PATH or in CUDA_HOME."
        )
    if not report["torch"]:
        print("GPUs: using one needs torch")
    elif not report["gpus"]:
        print("GPUs: none that torch can see" if report["torch_cuda"] else "GPUs: this build of torch has no CUDA")
    for index, gpu in enumerate(report["gpus"]):
        print(f"cuda:{index}: {gpu['name']}, ", end="")
        if gpu["torch_problem"]:
            print(f"not used, as torch fails on it\n  {gpu['torch_problem']}")
            print(f"  This torch is for CUDA {report['torch_cuda']}. Update the driver, or install one for this GPU.")
        elif not gpu["problem"]:
            print("with the CUDA kernels, which passed their self-test")
        elif report["cuda_kernels"]:
            print(f"without the CUDA kernels, which failed their self-test\n  {gpu['problem']}")
            print("  Install again with an nvcc no newer than the driver, and this GPU in TORCH_CUDA_ARCH_LIST.")
        else:
            print("without the CUDA kernels")
