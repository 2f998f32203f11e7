"""`serve` beside `stream` and the usual handler. The clients share the server's cores, so they do little."""

import json
import re
import selectors
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pytest

from benchmarks.models import find_model, photographs
from yolo_engine import Detector

CLIENTS, ROUNDS = 8, 5
PART = b'--part\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n%s\r\n--part--\r\n'
HEAD = b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=part\r\n"


def request(path):
    body = PART % path.read_bytes()
    return HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body


@contextmanager
def started(*arguments):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1]), server.pid
        finally:
            server.terminate()


def load(port, requests, clients=CLIENTS):
    """Each client sends its next request when it has an answer. Returns each one's status, body and seconds."""
    remaining, replies = enumerate(requests), [None] * len(requests)
    with selectors.DefaultSelector() as selector:

        def send(connection):
            if (entry := next(remaining, None)) is None:
                connection.close()
            else:
                selector.register(connection, selectors.EVENT_READ, (entry[0], time.perf_counter(), bytearray()))
                connection.sendall(entry[1])

        for _ in range(clients):
            send(socket.create_connection(("127.0.0.1", port), 60))
        while selector.get_map():
            ready = selector.select(60)
            assert ready
            for (connection, _, _, (index, began, received)), _ in ready:
                data = connection.recv(1 << 16)
                assert data
                received += data
                head, _, body = received.partition(b"\r\n\r\n")
                if body and len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
                    replies[index] = int(head[9:12]), body, time.perf_counter() - began
                    selector.unregister(connection)
                    send(connection)
    return replies


@pytest.mark.parametrize(("name", "count"), [("yolo-fastest-1.1", 384), ("yolov3-tiny", 96)])
def test_eight_clients(name, count, shared, folder, report, note):
    cfg, weights, _ = find_model(name, shared, folder)
    detector = Detector(cfg, weights, device="cpu")
    files = list(islice(cycle(photographs(shared, detector.architecture)), count))
    requests, side = list(map(request, files)), detector.architecture.input.width
    commands = {"ours": ("yolo_engine", "serve", cfg, "--weights", weights, "--device", "cpu", "--port", 0)}
    commands |= {style: ("benchmarks.usual_server", cfg, weights, side, style) for style in ("one net", "a net a core")}
    seconds, waits = ({key: [] for key in (*commands, "stream")} for _ in range(2))
    with ExitStack() as stack:
        ports = {key: stack.enter_context(started(*command))[0] for key, command in commands.items()}
        expected = np.concatenate([found.scores for found in detector.stream(files[:16])])
        for port in ports.values():
            answers = [json.loads(body) for _, body, _ in load(port, requests[:16])]
            scores = [box["score"] for answer in answers for box in answer["detections"]]
            assert sum(scores) == pytest.approx(expected.sum(), rel=0.1)  # OpenCV resizes differently
        for _ in range(ROUNDS):
            began = time.perf_counter()
            assert sum(1 for _ in detector.stream(files)) == count
            seconds["stream"].append((time.perf_counter() - began) / count)
            for key, port in ports.items():
                sent, began = requests if key == "ours" else requests[: count // 6], time.perf_counter()
                replies = load(port, sent)
                seconds[key].append((time.perf_counter() - began) / len(sent))
                assert {status for status, _, _ in replies} == {200}
                waits[key] += [wait for _, _, wait in replies]
        time.sleep(1)
        alone = statistics.median(wait for _, _, wait in load(ports["ours"], requests[:32], 1))
    medians = {key: statistics.median(values) for key, values in seconds.items()}
    report(f"serve {name}, {CLIENTS} clients", **{key: medians[key] for key in commands})
    for key in ports:
        note(f"{name}, {key}: {1 / medians[key]:.0f} a second, p99 {np.percentile(waits[key], 99) * 1e3:.0f} ms")
    share = medians["stream"] / medians["ours"]
    note(f"{name}: {share:.0%} of stream's {1 / medians['stream']:.0f} a second; one client waits {alone * 1e3:.1f} ms")


def test_memory_stays_flat_under_overload(shared, note):
    requests = [request(path) for path in sorted((shared / "data/coco128/images").rglob("*.jpg"))]
    with started("yolo_engine", "serve", "yolov2-nano", "--device", "cpu", "--port", 0) as (port, pid):
        for count in (2000, 20_000):
            replies = load(port, list(islice(cycle(requests), count)), 256)
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
            statuses = Counter(status for status, _, _ in replies)
            assert set(statuses) == {200, 503}
            refusal = statistics.median(wait for status, _, wait in replies if status == 503) * 1e3
            note(f"256 clients, {count} requests: {dict(statuses)}, a 503 in {refusal:.0f} ms, peak {peak:.0f} MB")
