from importlib.util import find_spec

import pytest

from yolo_engine import ops
from yolo_engine.ops import backend

if find_spec("torch"):
    from tests.ops.devices import GPUS, on_gpu
else:  # as under .ci/arm
    GPUS = []

INSTRUCTION_SETS = [name for name in backend.available() if name != "reference"]


def using(name):
    before = backend.cpu_kernels()
    backend.select(name)
    yield ops
    backend.select(before)


@pytest.fixture(scope="module", params=INSTRUCTION_SETS)
def cpu_kernels(request):
    """`ops`, on each instruction set that this processor has."""
    yield from using(request.param)


@pytest.fixture(params=GPUS)
def gpu_kernels(request):
    """`ops` on the CUDA kernels, emulated and real, taking and giving NumPy arrays."""
    yield from on_gpu(request.param)


@pytest.fixture(scope="module", params=[*INSTRUCTION_SETS, *GPUS])
def kernels(request):
    """`ops` on each back end, taking and giving NumPy arrays."""
    yield from (using if request.param in INSTRUCTION_SETS else on_gpu)(request.param)
