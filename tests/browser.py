"""Headless Chromium, driven through its debugging pipe. It can reach 127.0.0.1 and nothing else."""

import base64
import json
import socket
import subprocess
from contextlib import contextmanager
from itertools import count

FLAGS = (
    "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe",
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-breakpad",
    "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)  # fmt: skip
SECONDS = 120


class Browser:
    def __init__(self, channel):
        self._channel, self._unread, self._numbers, self._session = channel, b"", count(1), {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")

    def open(self, url, width=1000, height=800):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self._send("Page.navigate", url=url)
        while self._receive().get("method") != "Page.loadEventFired":
            pass

    def evaluate(self, script):
        """The value of the script's last expression, once it has resolved."""
        answer = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, expression):
        poll = f"const value = {expression}; value ? done(value) : setTimeout(poll, 10, done)"
        return self.evaluate(f"new Promise(function poll(done) {{ {poll} }})")

    def drop(self, path, x=200, y=200):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.call("Input.dispatchDragEvent", type=step, x=x, y=y, data=data)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def call(self, method, **parameters):
        number = self._send(method, **parameters)
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def _send(self, method, **parameters):
        message = {"id": next(self._numbers), "method": method, "params": parameters, **self._session}
        self._channel.sendall(json.dumps(message).encode() + b"\0")
        return message["id"]

    def _receive(self):
        while b"\0" not in self._unread:
            self._unread += (data := self._channel.recv(1 << 20))
            assert data, "the browser has gone"
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def launch(program, profile):
    ours, theirs = socket.socketpair()
    ours.settimeout(SECONDS)
    command = ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", program, *FLAGS, f"--user-data-dir={profile}"]
    with theirs:
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with process, ours:
        try:
            yield Browser(ours)
        finally:
            process.terminate()
