"""`pytest --quick`: the tests that take a moment each. A new test is among them unless a rule here leaves it out."""

import subprocess
import sys

import pytest
from hypothesis import settings

from yolo_engine.ops import backend

SLOW_FIXTURES = {"shared", "browser"}
SLOW = (  # parts of tests' ids
    # These build the CUDA emulator.
    *("emulat", "/test_cuda", "/test_devices.py", "/test_doctor.py", "/test_gpu_benchmark.py", "/test_library.py"),
    # These train or export.
    *("/test_run.py", "/test_one_command.py", "/test_other_programs.py", "/test_cpu_layers.py", "::test_train_"),
    *("/test_export.py", "/test_opencv.py", "::test_python_examples_run"),
    *("/test_gpu_settings.py", "/test_starting_weights.py", "/test_trainer.py"),
    # These try many inputs or large ones, or wait.
    *("/test_fuzz.py", "/test_duplicates.py", "/test_kmeans.py", "::test_limits", "::test_however_a_cfg_is_typed"),
    *("::test_a_sweep_", "::test_hdr_", "_stream_that_drops", "_dropped_stream", "/test_rtsp.py"),
)


def is_slow(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    other_kernels = {*backend.available()[1:-1], "cuda"}
    return (
        any(part in item.nodeid for part in SLOW)
        or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
        or any(isinstance(value, str) and value in other_kernels for value in parameters)
    )


def pytest_configure():
    settings.register_profile("quick", settings.get_profile("seeded"), max_examples=10)
    settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    slow = set(filter(is_slow, items))
    config.hook.pytest_deselected(items=list(slow))
    items[:] = [item for item in items if item not in slow]


@pytest.fixture(autouse=True, scope="session")
def no_second_python():
    start = subprocess.Popen.__init__

    def start_unless_python(self, args, *rest, **options):
        if args[0] == sys.executable:
            pytest.skip("--quick starts no second Python")
        start(self, args, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        yield
