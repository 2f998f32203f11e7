import os
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from tests.browser import launch
from yolo_engine.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime
if "PYTEST_XDIST_WORKER" in os.environ:  # idle threads must not spin on the cores of other workers
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, as tests/quick.py says")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.import_plugin("tests.quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker of `-n` crashes on sending a captured log that holds a file name which is not UTF-8."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """No test reaches the network. Those of the downloader lift this for their own loopback server."""
    monkeypatch.setenv("YOLO_ENGINE_OFFLINE", "1")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_ENGINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """Trained models, datasets and Darknet's recorded numbers, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "conformance").is_dir():
        pytest.skip("needs the models, data and recorded numbers in ../shared")
    return folder


@pytest.fixture
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium or Chrome")
    with launch(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
