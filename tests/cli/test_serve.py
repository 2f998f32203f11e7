import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.examples import ROOT
from tests.inference.toy import write_model
from tests.serving.client import Client, encoded, until


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_finishes_what_was_accepted(tmp_path, number, status):
    command = [sys.executable, "-m", "yolo_engine", "serve", write_model(tmp_path), "--port", "0", "--device", "cpu"]
    image, environment = encoded(), os.environ | {"YOLO_ENGINE_TOKEN": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT, env=environment) as server:
        try:
            client = Client(int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1]))
            accepted = [client.begin(len(image), image[:9]) for _ in range(5)]
            assert client.post(image, "token=s3cret")[0] == 422
            server.send_signal(number)
            until(lambda: is_closed(client.port))
            assert [client.finish(connection, image[9:])[0] for connection in accepted] == [200] * 5
            assert (server.wait(60), server.stderr.read()) == (status, "")
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("flags", "told"),
    [(["--host", "0.0.0.0"], "set a token"), (["--conf", 25], "from 0 to 1"), (["--classes", "blue"], "no class"),
     (["--allow-origin", "*"], "takes a site"), (["--token-file", "absent"], "absent")],
)  # fmt: skip
def test_mistakes_are_refused_at_the_start(cli, tmp_path, monkeypatch, flags, told):
    monkeypatch.delenv("YOLO_ENGINE_TOKEN", raising=False)
    status, _, err = cli("serve", write_model(tmp_path), "--port", 0, *flags)
    assert status == 2 and told in err


def test_a_port_in_use(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = cli("serve", "yolov2-nano", "--port", taken.getsockname()[1])
    assert status == 2 and "already in use; choose another" in err


def test_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, _, err = cli("serve", "yolov2-nano")
    assert status == 2 and "yolo-engine[serve]" in err
