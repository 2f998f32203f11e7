"""Builds the kernels. A module that fails to build never fails the install: `doctor` then says what happened."""

import ctypes
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# Contraction or fast maths would let instruction sets disagree in the last bit, and so keep different boxes.
CXX_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-trapping-math"]
WARNINGS = ["-Wall", "-Wno-psabi"]  # no vector is passed to code from another compiler
# A network's sums differ by instruction set anyway. Its loops are unrolled as written, so -O2 loses nothing.
NETWORK_FLAGS = ["-O2", "-ffp-contract=fast"]
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"]
# In ascending order: of an inline function that several of them emit, the linker keeps the first copy.
X86 = {"baseline": [], "avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]}
INSTRUCTION_SETS = {"__x86_64__": X86, "__aarch64__": {"neon": []}}  # by the macros that csrc/cpu/bindings.cpp tests

NVCC_FLAGS = ["-std=c++17", "-O3", "--fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden,-ffp-contract=off,-Wall"]
# The kernels use nothing newer than Turing, so one pass of the compiler serves all. sm_80 code runs on every 8.x.
TURING_TO_HOPPER = "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,compute_75]"
GPU_FAMILIES = {  # the names that torch allows in TORCH_CUDA_ARCH_LIST
    **dict.fromkeys(["Kepler", "Kepler+Tesla", "Maxwell", "Maxwell+Tegra", "Pascal", "Volta", "Volta+Tegra"], ""),
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
    "Blackwell+Tegra": "11.0",
}


class BuildFailure(Exception):
    """Why a module was not built."""


def run(command: list[str | Path]) -> None:
    """Run a compiler, and raise with the end of its output if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise BuildFailure(f"{command[0]}: {error.strerror}") from None
    output = done.stdout + done.stderr
    if done.returncode:
        raise BuildFailure(f"{command[0]} failed with status {done.returncode}\n{output[-2000:]}".strip())
    print(output, end="")


def run_all(commands: list[list[str | Path]]) -> None:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(run, commands))


def from_environment(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name, default))


def compiler(*flags: str) -> list[str]:
    """CXXFLAGS comes last, so that it overrides our flags."""
    return [*from_environment("CXX", "c++"), *CXX_FLAGS, *WARNINGS, *flags, *from_environment("CXXFLAGS")]


def compile_bindings(source: Path, target: Path, *flags: str) -> list[str | Path]:
    includes = (pybind11.get_include(), sysconfig.get_path("include"), sysconfig.get_path("platinclude"))
    return [*compiler("-O2", *flags), *(f"-isystem{folder}" for folder in includes), "-c", source, "-o", target]


def link(objects: list[Path], target: Path, *flags: str | Path) -> None:
    python_symbols = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    run([*compiler(), "-shared", *objects, *flags, *python_symbols, *from_environment("LDFLAGS"), "-o", target])


def vnni_flags(instruction_set: str, temp: Path) -> list[str]:
    """For the network's int8 kernels, if the compiler knows them. They run only on a processor that has them."""
    flags = {"avx2": ["-mavxvnni"], "avx512": ["-mavx512vnni"]}.get(instruction_set, [])
    try:
        run([*compiler(), *flags, "-E", "-x", "c++", os.devnull, "-o", temp / "vnni"])
    except BuildFailure:
        return []
    return flags


def openmp_flags(temp: Path) -> list[str]:
    """None on macOS, where a second OpenMP library beside torch's aborts the process."""
    probe = temp / "openmp.cpp"
    probe.write_text("#include <omp.h>\nint main() { return omp_get_max_threads(); }\n")
    try:
        run([*compiler(), "-fopenmp", probe, "-o", temp / "openmp"])
    except BuildFailure:
        return []
    return [] if sys.platform == "darwin" else ["-fopenmp"]


def instruction_sets(temp: Path) -> dict[str, list[str]]:
    """Those of the processor that the compiler builds for, which need not be this one."""
    run([*compiler(), "-dM", "-E", "-x", "c++", os.devnull, "-o", temp / "macros"])
    macros = (temp / "macros").read_bytes().split()
    return next((sets for macro, sets in INSTRUCTION_SETS.items() if macro.encode() in macros), {"baseline": []})


def build_cpu(target: Path, temp: Path) -> None:
    openmp, folder = openmp_flags(temp), Path("csrc/cpu")
    bindings, team = sorted(folder.rglob("bindings.cpp")), folder / "net/team.cpp"
    # As one source, because each would spend ten seconds on the same parts of pybind11.
    (temp / "bindings.cpp").write_text("".join(f'#include "{source}"\n' for source in bindings))
    commands = {
        temp / "bindings.o": compile_bindings(temp / "bindings.cpp", temp / "bindings.o", "-iquote.", *openmp),
        temp / "team.o": [*compiler("-O2"), "-c", team, "-o", temp / "team.o"],
    }
    for name, flags in instruction_sets(temp).items():
        vnni = vnni_flags(name, temp)
        for source in sorted(set(folder.rglob("*.cpp")) - {*bindings, team}):
            output = temp / f"{source.parent.name}.{source.stem}.{name}.o"
            own = {"net": NETWORK_FLAGS + vnni, "train": NETWORK_FLAGS + openmp}.get(source.parent.name, openmp)
            commands[output] = [*compiler(*own, *flags), f"-DYOLO_ISA={name}", "-c", source, "-o", output]
    run_all(list(commands.values()))
    link(list(commands), target, "-pthread", *openmp)


def find_nvcc(temp: Path) -> str:
    """The user's own nvcc or else, where there is a driver, NVIDIA's from PyPI."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    chosen = os.environ.get("CUDACXX")
    places = [chosen] if chosen else [f"{home}/bin/nvcc", "nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    for place in places:
        if nvcc := shutil.which(place):
            return nvcc
    missing = f"nvcc was not found (tried {', '.join(places)})"
    if chosen or not (driver := driver_version()):
        raise BuildFailure(missing if chosen else f"{missing}, and there is no NVIDIA driver to fetch one for")
    if driver < (13, 0):
        raise BuildFailure(f"{missing}, and PyPI has none for a driver of CUDA {driver[0]}.{driver[1]}, only from 13.0")
    try:
        return fetch_nvcc(driver, temp / "toolkit")
    except BuildFailure as failure:
        raise BuildFailure(f"{missing}, and none could be fetched from PyPI\n{failure}") from None


def driver_version() -> tuple[int, int] | None:
    """The latest CUDA that the NVIDIA driver supports, if there is a driver."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError, AttributeError:
        return None
    return (number.value // 1000, number.value % 1000 // 10) if number.value else None


def fetch_nvcc(driver: tuple[int, int], folder: Path) -> str:
    """Install the latest nvcc whose output the driver can read. As a build requirement it could fail the install."""
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--quiet", "--only-binary=:all:", "--retries=1", "--no-input", "--no-warn-conflicts", "--target", folder]
    run([sys.executable, "-m", "pip", "install", *options, f"cuda-toolkit[nvcc,cccl]>=13,<{driver[0]}.{driver[1] + 1}"])
    for nvcc in folder.glob("nvidia/*/bin/nvcc"):
        return str(nvcc)
    raise BuildFailure("cuda-toolkit has no nvcc for this platform")


def gpu_targets() -> list[str]:
    """nvcc's flags for TORCH_CUDA_ARCH_LIST, such as "8.6;9.0+PTX". GPUs before Turing are left out."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if listed == ["native"]:
        return ["-arch=native"]
    flags = set()
    for name in " ".join(GPU_FAMILIES.get(name, name) for name in listed).split():
        match = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", name)
        if not match:
            raise BuildFailure(f"TORCH_CUDA_ARCH_LIST: '{name}' is not like 8.6, 9.0+PTX, Hopper or native")
        if int(match[1] + match[2]) >= 75:
            gpu = "".join(match.group(1, 2, 3))
            codes = f"[sm_{gpu},compute_{gpu}]" if match[4] else f"sm_{gpu}"
            flags.add(f"-gencode=arch=compute_{gpu},code={codes}")
    if listed and not flags:
        raise BuildFailure("TORCH_CUDA_ARCH_LIST names no GPU from Turing (7.5) on")
    return sorted(flags) or [TURING_TO_HOPPER]


def build_cuda(target: Path, temp: Path) -> None:
    nvcc, gpus, bindings = find_nvcc(temp), gpu_targets(), Path("csrc/cuda/bindings.cpp")
    commands = {temp / "bindings.o": compile_bindings(bindings, temp / "bindings.o")}
    for source in sorted(bindings.parent.glob("*.cu")):
        output = temp / f"{source.stem}.o"
        commands[output] = [nvcc, *NVCC_FLAGS, *gpus, "-c", source, "-o", output]
    run_all(list(commands.values()))
    # A private copy of the CUDA runtime, which neither needs nor disturbs the one that torch loads.
    private = ["--cudart=static", "-Xlinker=--exclude-libs=ALL"]
    run([nvcc, "-shared", "--no-device-link", *private, *commands, "-o", target])


BUILDERS = {"cpu": build_cpu, "cuda": build_cuda}


class BuildKernels(build_ext):
    """Builds each module of BUILDERS, and records in _build.json why any is missing."""

    user_options: ClassVar = [*build_ext.user_options, ("only=", None, "build just this module: cpu or cuda")]
    only = None

    def run(self) -> None:
        record = Path(self.get_ext_fullpath("yolo_engine.ops._cpu")).with_name("_build.json")
        failures = json.loads(record.read_text()) if self.only and record.exists() else {}
        for kind in [self.only] if self.only else BUILDERS:
            failures.pop(kind, None)
            target = Path(self.get_ext_fullpath(f"yolo_engine.ops._{kind}"))
            temp = Path(self.build_temp, kind)
            temp.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                BUILDERS[kind](temp / target.name, temp)
            except BuildFailure as failure:
                failures[kind] = str(failure)
                print(f"warning: the {kind.upper()} kernels were not built: {failure}", file=sys.stderr)
            target.unlink(missing_ok=True)  # never stale, and never rewritten under a process that has it loaded
            if kind not in failures:
                shutil.move(temp / target.name, target)
        record.write_text(json.dumps(failures))


SHIPPED = ["yolov1-nano.weights", "yolov2-nano.weights", "README.md"]  # by name: users keep theirs in weights/ too

setup(
    packages=[*find_packages(include=["yolo_engine*"]), "yolo_engine.cfg", "yolo_engine.weights"],
    package_dir={"yolo_engine.cfg": "cfg", "yolo_engine.weights": "weights"},
    package_data={"": ["py.typed", "*.pyi", "*.jpg", "*.cfg", "*.names", "page.*"], "yolo_engine.weights": SHIPPED},
    ext_modules=[Extension(f"yolo_engine.ops._{kind}", [], optional=True) for kind in BUILDERS],
    cmdclass={"build_ext": BuildKernels},
)
