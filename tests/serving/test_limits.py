import gc
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from tests.serving.client import encoded, serving, until
from yolo_engine.serving import workers
from yolo_engine.serving.limits import Limits

IMAGE = encoded()


@pytest.fixture
def stalled(monkeypatch):
    """Within its block no image is decoded."""
    go, read = threading.Event(), workers.read_image
    monkeypatch.setattr(workers, "read_image", lambda *arguments: go.wait(60) and read(*arguments))

    @contextmanager
    def block():
        try:
            yield
        finally:
            go.set()

    return block


def test_bytes(toy):
    with serving(toy, limits=Limits(body_bytes=1000)) as client:
        assert client.post(IMAGE.ljust(1000))[0] == 200
        assert client.post(IMAGE.ljust(1001))[0] == 413
        assert client.post(iter([IMAGE] + [b" " * 500] * 9))[0] == 413
        assert client.post(bytes(20_000_000))[0] == 413  # a client that reads nothing until it has sent all
        status, answer = client.finish(client.begin(10**12))
        assert status == 413 and "--max-megabytes" in answer["detail"]


def test_pixels_are_refused_before_they_are_decoded(toy, stalled):
    with serving(toy, limits=Limits(pixels=32 * 32)) as client:
        with stalled():
            status, answer = client.post(encoded(np.zeros((32, 33), np.uint8)))
        assert status == 422 and "33 x 32" in answer["detail"]
        assert client.post(IMAGE)[0] == 200


def test_boxes(toy):
    with serving(toy, limits=Limits(detections=31)) as client:
        statuses = [client.post(IMAGE, f"conf=0{cap}")[0] for cap in ("", "&max_detections=99", "&max_detections=31")]
        assert statuses == [422, 422, 200]


@pytest.mark.parametrize("limits", [Limits(queue=4), Limits(body_bytes=len(IMAGE))], ids=["images", "bytes"])
def test_overload_is_refused_at_once_and_what_was_accepted_is_answered(toy, stalled, limits):
    with serving(toy, limits=limits) as client:
        with stalled():
            accepted = [client.begin(len(IMAGE), IMAGE) for _ in range(4)]
            until(lambda: client.queued() == 4)
            assert client.finish(client.begin(len(IMAGE)))[0] == 503
            assert client.headers["Retry-After"] == "1"
        assert [client.finish(connection)[0] for connection in accepted] == [200] * 4
        assert client.post(IMAGE)[0] == 200


def test_slow_clients_take_no_place_in_the_queue(toy):
    with serving(toy, limits=Limits(queue=1)) as client:
        slow = [client.begin(len(IMAGE), IMAGE[:9]) for _ in range(3)]
        assert client.post(IMAGE)[0] == 200
        assert [client.finish(connection, IMAGE[9:])[0] for connection in slow] == [200] * 3


def test_stalled_and_broken_uploads_give_their_room_back(toy, caplog):
    with serving(toy, limits=Limits(body_bytes=1000, upload_seconds=0.05)) as client:
        for _ in range(5):
            client.begin(1000, bytes(999)).close()
            assert client.finish(client.begin(1000, bytes(999)))[0] == 408
        until(lambda: client.post(IMAGE.ljust(1000))[0] == 200)
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("start", [IMAGE, IMAGE[:60], b"text"], ids=["image", "damaged", "text"])
@pytest.mark.parametrize("query", ["", "classes=blue"])
def test_no_upload_waits_for_the_garbage_collector(client, start, query):
    part = b'--x\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n%s\r\n--x--\r\n'
    body, headers = part % start.ljust(1_000_000), {"Content-Type": "multipart/form-data; boundary=x"}
    client.post(body, query, **headers)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            client.post(body, query, **headers)
        assert tracemalloc.get_traced_memory()[0] < 4 * len(body)
    finally:
        tracemalloc.stop()
        gc.enable()
