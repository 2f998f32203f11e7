import hashlib
import shutil
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.inference.toy import write_model
from yolo_engine import InputError, zoo
from yolo_engine.darknet import BUNDLED, Architecture, read_names

GOOD = bytes(range(132))
ANSWERS = {  # body, and the length that the host promises
    "good": (GOOD, len(GOOD)),
    "html": (b"<html>", 6),
    "other": (GOOD[::-1], len(GOOD)),
    "long": (GOOD * 10_000, len(GOOD) * 10_000),
    "cut": (GOOD[:50], len(GOOD)),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YOLO_ENGINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("YOLO_ENGINE_MIRROR", raising=False)
    return tmp_path / "cache"


def touch(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).touch()
    return Path(path)


def copy_of_tiny(name, old="", new=""):
    Path(name).write_text((BUNDLED / "cfg/yolov3-tiny.cfg").read_text().replace(old, new))
    return Architecture.from_cfg(name)


@pytest.mark.parametrize("cfg", sorted((BUNDLED / "cfg").glob("*.cfg")), ids=lambda cfg: cfg.stem)
def test_the_table_fits_every_bundled_cfg(cfg):
    architecture = Architecture.from_cfg(cfg)
    assert zoo.identify(architecture).name == cfg.stem  # which needs the published payload size to agree
    assert len(read_names(zoo.find_names(architecture))) == architecture.classes


@pytest.mark.parametrize(("find", "suffix"), [(zoo.find_weights, "weights"), (zoo.find_names, "names")])
def test_search_order(find, suffix):
    Path("project/cfg").mkdir(parents=True)
    architecture = Architecture.from_cfg(write_model(Path("project/cfg")))
    for path in [touch(f"{place}/toy.{suffix}") for place in ("project/cfg", "weights", "project/weights", "cache")]:
        assert find(architecture).samefile(path)
        path.unlink()


def test_an_equal_network_gets_the_bundled_model_unless_it_has_files_of_its_own(cache, caplog):
    architecture, published = copy_of_tiny("mine.cfg"), touch(cache / "yolov3-tiny.weights")
    assert (zoo.find_weights(architecture), zoo.find_names(architecture).name) == (published, "coco.names")
    assert "same network as yolov3-tiny" in caplog.text
    assert touch("mine.weights").samefile(zoo.find_weights(architecture))
    assert touch("mine.names").samefile(zoo.find_names(architecture))


def test_a_name_alone_gets_neither_weights_nor_names(cache):
    architecture = copy_of_tiny("yolov3-tiny.cfg", "leaky", "relu")
    touch(cache / "yolov3-tiny.weights")
    assert zoo.find_names(architecture) is None
    with pytest.raises(InputError, match=r"differs from the bundled yolov3-tiny.*--weights"):
        zoo.find_weights(architecture)


def test_shipped_weights_are_found_from_any_folder(tmp_path, monkeypatch):
    shipped = touch(tmp_path / "package/weights/toy.weights")
    shutil.copy(write_model(tmp_path), touch("package/cfg/toy.cfg"))
    Path("toy.weights").unlink()
    monkeypatch.setattr(zoo, "BUNDLED", tmp_path / "package")
    monkeypatch.setattr(zoo, "MODELS", [zoo.BundledModel("toy", "voc")])
    assert zoo.find_weights(Architecture.from_cfg("toy.cfg")) == shipped


def test_a_model_that_was_never_published_says_so():
    with pytest.raises(InputError, match="no published weights"):
        zoo.find_weights(Architecture.from_cfg("yolov1-paper"))


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        answer = ANSWERS.get(self.path.split("/")[1])
        if answer is None or "python" in self.headers["User-Agent"].lower():
            return self.send_error(403)
        self.send_response(200)
        self.send_header("Content-Length", answer[1])
        self.end_headers()
        self.wfile.write(answer[0])

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    """A loopback server. The table of real hosts is emptied for as long as downloads are allowed."""
    monkeypatch.setattr(zoo, "MODELS", ())
    monkeypatch.delenv("YOLO_ENGINE_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # the client hangs up on an answer that is too long
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def served(host, *answers):
    urls = tuple(f"{host.url}/{answer}" for answer in answers)
    return zoo.BundledModel("toy", "voc", len(GOOD) - 20, urls, f"sha256:{hashlib.sha256(GOOD).hexdigest()}")


def test_hosts_are_tried_in_order_until_one_is_right(host, cache):
    path = zoo.download(served(host, "gone", "html", "other", "long", "cut", "good", "spare"))
    assert (path.read_bytes(), list(cache.iterdir())) == (GOOD, [cache / "toy.weights"])
    assert host.asked == ["/gone", "/html", "/other", "/long", "/cut", "/good"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("gone", "HTTP 403"),
        ("html", "sent 6 bytes, not 128 or 132"),
        ("other", "wrong sha256 checksum"),
        ("long", "sent more than 132 bytes"),
        ("cut", "the transfer broke off"),
    ],
)
def test_a_bad_download_leaves_nothing_and_says_what_to_do(host, cache, answer, reason):
    with pytest.raises(InputError) as error:
        zoo.download(served(host, answer))
    assert f"{host.url}/{answer} ({reason})" in str(error.value)
    assert f"save it as {cache / 'toy.weights'}" in str(error.value)
    assert not any(cache.iterdir())


def test_a_silent_host_is_given_up(host, monkeypatch):
    monkeypatch.setattr(zoo, "_TIMEOUTS", (0.05, 0.05))
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="no answer"):
        zoo.download(replace(served(host), urls=(f"http://127.0.0.1:{silent.getsockname()[1]}/",)))


def test_a_mirror_replaces_the_hosts_and_keeps_its_password(host, monkeypatch, caplog):
    monkeypatch.setenv("YOLO_ENGINE_MIRROR", f"{host.url}/good/".replace("//", "//me:hunter2@"))
    assert zoo.download(served(host, "gone")).read_bytes() == GOOD
    assert host.asked == ["/good/toy.weights"]
    assert "hunter2" not in caplog.text


def test_offline_asks_no_host(host, monkeypatch):
    monkeypatch.setenv("YOLO_ENGINE_OFFLINE", "1")
    with pytest.raises(InputError, match=f"{host.url}/good .*YOLO_ENGINE_OFFLINE"):
        zoo.download(served(host, "good"))
    assert host.asked == []
