import pytest
import torch

from tests import emulation
from tests.ops.devices import OnDevice
from yolo_engine import ops
from yolo_engine.ops import backend, gpu

INSTRUCTION_SETS = [name for name in backend.available() if name != "reference"]
GPUS = [
    "emulated",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def using(name):
    before = backend.cpu_kernels()
    backend.select(name)
    yield ops
    backend.select(before)


@pytest.fixture(scope="module", params=INSTRUCTION_SETS)
def cpu_kernels(request):
    """`ops`, on each instruction set that this processor has."""
    yield from using(request.param)


def on_gpu(name):
    if name == "cuda":
        assert gpu.kernels_for(torch.empty(0, device="cuda")), "the CPU must not stand in for the CUDA kernels"
        yield OnDevice("cuda")
    else:
        with emulation.emulated():
            yield OnDevice("cpu")


@pytest.fixture(params=GPUS)
def gpu_kernels(request):
    """`ops` on the CUDA kernels, emulated and real, taking and giving NumPy arrays."""
    yield from on_gpu(request.param)


@pytest.fixture(scope="module", params=[*INSTRUCTION_SETS, *GPUS])
def kernels(request):
    """`ops` on each back end, taking and giving NumPy arrays."""
    yield from (using if request.param in INSTRUCTION_SETS else on_gpu)(request.param)
