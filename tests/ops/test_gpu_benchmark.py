"""`python -m benchmarks.gpu`, as far as the emulator can take it."""

import subprocess
import sys
import time

import pytest
import torch

from benchmarks.gpu import __main__ as command
from benchmarks.gpu.__main__ import Job
from tests import emulation
from tests.emulation.graphs import emulated_graphs


def script(name, code, **environment):
    return Job(name, [sys.executable, "-c", code], environment)


def test_with_no_gpu_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(command, "NEEDS", ["torch"])
    assert command.main([]) == 2
    assert "needs an NVIDIA GPU" in capsys.readouterr().err


def test_a_job_may_pass_fail_be_missing_or_run_out_of_time(capsys):
    good = script("good", "import os; print(os.environ['WORD'])", WORD="hello")
    verdicts = command.run([good, script("bad", "raise SystemExit(3)"), Job("lost", ["no-such-tool"])], float("inf"))
    assert verdicts == {
        "good": "passed",
        "bad": "failed with status 3",
        "lost": "not run: no-such-tool: No such file or directory",
    }
    assert capsys.readouterr().out == "hello\n"
    assert "out of time" in command.run([script("slow", "import time; time.sleep(600)")], time.monotonic())["slow"]


@pytest.mark.parametrize(
    ("failing", "ran"),
    [(None, "build tests sanitizer table"), ("tests", "build tests sanitizer table"), ("build", "build")],
)
def test_only_a_failed_build_stops_the_later_steps(monkeypatch, capsys, failing, ran):
    monkeypatch.setattr(command, "obstacle", lambda: None)
    monkeypatch.setattr(command, "jobs", lambda step: [Job(step, ["false" if step == failing else "true"])])
    assert command.main([]) == (failing is not None)
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines() if ":" in line] == ran.split()


def test_the_sanitizer_is_given_tests_that_exist_and_only_those_for_the_gpu():
    tests = command.jobs("sanitizer")[0].command
    listing = [*tests[tests.index(sys.executable) :], "--collect-only"]
    done = subprocess.run(listing, cwd=command.ROOT, capture_output=True, text=True, check=True)
    chosen = [line.split("[") for line in done.stdout.splitlines() if "::" in line]
    assert {name for name, _ in chosen} == set(command.SANITIZED)
    assert all(case.startswith("cuda") for _, case in chosen)


def test_every_row_of_the_table_agrees_with_its_peer(monkeypatch, capsys):
    pytest.importorskip("torchvision")
    from benchmarks.gpu import table

    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    bench = table.Bench("cpu", seconds=0, side=64, batch=2, nms_counts=(100,), iou_counts=(50,), large_iou=200)
    with emulation.emulated(), emulated_graphs() as graphs:
        table.show(bench.rows())
    _, *rows = capsys.readouterr().out.splitlines()
    assert [row.split()[0].rstrip(",") for row in rows] == [
        *["postprocess"] * 6, *["nms"] * 2, *["batched_nms"] * 2, *["box_iou"] * 2, *["yolov4-tiny"] * 2
    ]  # fmt: skip
    assert [graph.replays > 0 for graph in graphs] == [True] * 3
