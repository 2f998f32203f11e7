import os
import statistics
import timeit
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any benchmark imports ONNX Runtime
SECONDS_EACH = 0.3
RESULTS, NOTES = [], []


def schedule(function):
    """Warm `function` up, and return how many rounds of how many calls fill its time."""
    once = timeit.timeit(function, number=1)
    if once < SECONDS_EACH:
        once = min(timeit.repeat(function, number=1, repeat=3))
    calls = max(1, int(0.002 / once))
    return max(1 if once > 2 else 3, int(SECONDS_EACH / (once * calls))), calls


@pytest.fixture
def race(benchmark):
    """Time `ours` and each peer, once in a test. Each is a function of no arguments. Returns median seconds by name."""

    def run(title, ours, **peers):
        rounds, calls = schedule(ours)
        benchmark.pedantic(ours, rounds=rounds, iterations=calls)
        medians = {"ours": benchmark.stats["median"]}
        for name, peer in peers.items():
            rounds, calls = schedule(peer)
            medians[name] = statistics.median(timeit.repeat(peer, number=calls, repeat=rounds)) / calls
        benchmark.extra_info.update(medians)
        RESULTS.append((title, medians))
        return medians

    return run


@pytest.fixture
def report():
    """Record seconds that a test measured itself, as `ours` and by each peer's name."""
    return lambda title, **seconds: RESULTS.append((title, seconds))


@pytest.fixture
def note():
    """Record a line of other figures."""
    return NOTES.append


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "models").is_dir():
        pytest.skip("needs the trained models and data in ../shared")
    return folder


def pytest_terminal_summary(terminalreporter):
    if RESULTS:
        terminalreporter.section("median milliseconds, and the ratio to the fastest peer")
    for title, medians in RESULTS:
        peers = sorted((seconds, name) for name, seconds in medians.items() if name != "ours")
        ratio = f"{peers[0][0] / medians['ours']:7.1f}x" if peers else " " * 8
        others = ", ".join(f"{name} {seconds * 1e3:.4g}" for seconds, name in peers)
        terminalreporter.write_line(f"{title:<48}{medians['ours'] * 1e3:10.4g} {ratio}  {others}")
    for line in NOTES:
        terminalreporter.write_line(line)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """For seeded weights, which take long to make."""
    return tmp_path_factory.mktemp("models")
