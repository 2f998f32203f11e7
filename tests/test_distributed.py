import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.inference.toy import picture, write_model
from tests.media.clips import write_clip
from yolo_engine.distributed import Team

# One pair of processes runs several commands, since starting them takes seconds.
RUNNER = """import json, os, sys
from yolo_engine.cli import main
for port, arguments in json.loads(sys.argv[1]):
    os.environ["MASTER_PORT"] = str(port)
    try:
        main(arguments.format(rank=os.environ["RANK"]).split())
    except SystemExit as stop:
        print("status", stop.code, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    Path("in").mkdir()
    for index, name in enumerate(["a.png", "b.tif", "c.png", "e.png", "g.png"]):
        Image.fromarray(picture(index % 4)).save(f"in/{name}")
    Path("in/d.png").write_text("<html>")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_pair(*commands):
    """Each process's standard output and error."""
    jobs = json.dumps([(free_port(), command) for command in commands])
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback, "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    shared |= {"PYTHONPATH": str(Path(__file__).parents[1])}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", RUNNER, jobs],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        return [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def statuses(err):
    return [line.split()[1] for line in err.splitlines() if line.startswith("status")]


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_two_processes_give_what_one_gives_and_fail_together(cli):
    write_clip("in/f.mp4", [picture(index % 4) for index in range(9)])  # the second process's
    command = "detect toy.cfg in --json X/a.json --result-json X/b.json --out X --crops X --labels X"
    for rank in range(2):
        Path(f"{rank}.weights").write_bytes(Path("toy.weights").read_bytes()[:-1] + bytes([rank]))
    alone = cli(*command.replace("X", "one").split())
    (out, err), (other_out, other_err) = run_pair(
        command.replace("X", "two"),
        "detect toy.cfg in/a.png --json three/a.json",  # the second has nothing to do
        "detect toy.cfg in/a.png in/d.png in/c.png --json four/a.json --conf 0.{rank} --tile-size {rank}8",
        "detect toy.cfg in/a.png --json five/a.json --weights {rank}.weights",
    )
    assert contents("two") == contents("one")
    assert (out.startswith(alone.out), other_out) == (True, "")
    assert (statuses(err), statuses(other_err)) == (["1", "0", "2", "2"], ["0", "0", "2", "2"])
    assert "different sources or models" in err
    assert "skipped in/d.png: not an image" in err
    assert "another process has stopped" in other_err
    assert len(Path("three/a.json").read_text().splitlines()) == 1


def test_processes_take_the_sources_in_turn():
    assert [Team(None, rank, 3).share("abcde") for rank in range(3)] == ["ad", "be", "c"]
