import pytest

from yolo_engine.ops import backend


@pytest.fixture(params=backend.available()[:-1])
def instruction_set(request):
    before = backend.cpu_kernels()
    backend.select(request.param)
    yield request.param
    backend.select(before)
