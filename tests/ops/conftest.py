import pytest

from yolo_engine import ops
from yolo_engine.ops import backend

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


@pytest.fixture(scope="module", params=INSTRUCTION_SETS)
def kernels(request):
    """`ops` on each back end, taking and giving NumPy arrays."""
    yield from using(request.param)
