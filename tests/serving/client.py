"""A server of the toy model in a thread, and calls to it."""

import json
import socket
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from io import BytesIO

from PIL import Image

from tests.inference.toy import picture
from yolo_engine.serving.access import Access
from yolo_engine.serving.app import create_app
from yolo_engine.serving.limits import Limits
from yolo_engine.serving.server import create_server


def encoded(pixels=None, kind="PNG"):
    Image.fromarray(picture() if pixels is None else pixels).save(file := BytesIO(), kind)
    return file.getvalue()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def call(self, method, path, body=None, headers=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            return self._read(connection.getresponse())

    def post(self, body, query="", **headers):
        return self.call("POST", f"/detect?{query}", body, headers)

    def queued(self):
        return self.call("GET", "/health")[1]["queued"]

    def begin(self, length, first=b""):
        """A connection on which a body of `length` bytes has been announced, and `first` sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), 60)
        connection.sendall(b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length + first)
        return connection

    def finish(self, connection, rest=b""):
        with connection, HTTPResponse(connection) as response:
            connection.sendall(rest)
            response.begin()
            return self._read(response)

    def _read(self, response):
        self.headers, body = response.headers, response.read()
        return response.status, json.loads(body) if "json" in self.headers.get("Content-Type", "") else body.decode()


@contextmanager
def serving(detector, access=Access(), limits=Limits(), **defaults):  # noqa: B008 (frozen)
    server = create_server(create_app(detector, access, limits, defaults), limits)
    with access.listen("127.0.0.1", 0) as listener:
        client = Client(listener.getsockname()[1])
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()
