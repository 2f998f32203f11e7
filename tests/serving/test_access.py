import pytest

from tests.serving.client import encoded, serving
from yolo_engine import InputError
from yolo_engine.serving import access
from yolo_engine.serving.access import Access, read_token


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "LOCALHOST"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
    ],
)
def test_other_sites_pages_are_refused(client, headers, status):
    assert client.post(encoded(), **headers)[0] == status
    assert client.call("GET", "/health", headers=headers)[0] == status
    assert "Access-Control-Allow-Origin" not in client.headers


def test_named_hosts_and_origins_are_let_in(toy):
    site = "http://localhost:3000"
    with serving(toy, Access(hosts=["Detector:8000"], origins=[site])) as client:
        assert client.post(encoded(), Host="detector:8000", Origin=site)[0] == 200
        assert client.headers["Access-Control-Allow-Origin"] == site
        asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
        assert client.call("OPTIONS", "/detect", headers={"Origin": site, **asks})[0] == 200
        assert client.post(encoded(), Origin="http://localhost:3001")[0] == 403


def test_token(toy):
    with serving(toy, Access("s3cret")) as client:
        for wrong in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer s3cr\xe9t"):
            assert client.post(encoded(), Authorization=wrong)[0] == 401
        assert client.finish(client.begin(1000))[0] == 401  # before the body is read
        status, answer = client.post(encoded(), "token=s3cret")
        assert status != 200 and "s3cret" not in answer["detail"]
        assert client.post(encoded(), Authorization="bearer s3cret", Host="any.example")[0] == 200
        assert client.call("GET", "/health")[0] == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "::", "192.0.2.1"])
def test_only_loopback_is_open_by_default(host, monkeypatch):
    monkeypatch.setattr(access.socket, "create_server", lambda address, family: "listening")
    with pytest.raises(InputError, match="--no-token"):
        Access().listen(host, 0)
    assert Access("s3cret").listen(host, 0) == Access(anyone=True).listen(host, 0) == "listening"


@pytest.mark.parametrize("saved", [b"s3cret", b"s3cret\r\n", b"\xef\xbb\xbf s3cret\n\n"])
def test_a_token_file_as_editors_save_it(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    assert read_token(tmp_path / "token") == "s3cret"


@pytest.mark.parametrize("saved", [b"\n", b"s3cret\nother", "s3cret".encode("utf-16")])
def test_a_bad_token_file_is_refused_and_not_quoted(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    with pytest.raises(InputError, match="one word") as error:
        read_token(tmp_path / "token")
    assert "s3cret" not in str(error.value)
