from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pillow_heif
import pytest
import requests
from PIL import Image

from tests.inference.toy import picture
from tests.serving.client import encoded, serving
from yolo_engine.media.images import SAMPLE
from yolo_engine.serving.app import Answer

BOTH = np.maximum(picture(0, 0), picture(3, 3, (0, 255, 0)))


def form(**parts):
    request = requests.Request("POST", "http://127.0.0.1", **parts).prepare()
    return {"body": request.body, "Content-Type": request.headers["Content-Type"]}


def names(reply):
    return [entry["name"] for entry in reply[1]["detections"]]


@pytest.mark.parametrize("claimed", ["image/png", "application/x-www-form-urlencoded", "application/json", "x"])
def test_the_body_gives_detects_line_whatever_type_it_claims(client, toy, claimed):
    status, answer = client.post(encoded(), **{"Content-Type": claimed})
    assert (status, answer) == (200, toy(picture()).to_json())
    assert list(Answer.model_validate(answer, extra="forbid").model_dump()) == list(answer)


def test_a_forms_file_may_have_any_name_which_is_only_given_back(client, toy):
    reply = client.post(**form(files={"photo": (str(SAMPLE), encoded())}, data={"submit": "Go"}))
    assert reply == (200, toy(picture()).to_json() | {"source": str(SAMPLE)})
    assert client.post(**form(files={"file": ("猫 <b>.png", encoded())}))[1]["source"] == "猫 <b>.png"


def test_a_body_in_chunks(client):
    assert names(client.post(iter([encoded()[:20], encoded()[20:]]))) == ["red"]


def test_heic(client):
    pillow_heif.from_pillow(Image.fromarray(picture(cell=(32, 32)))).save(file := BytesIO(), quality=90)
    assert names(client.post(file.getvalue())) == ["red"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [("", ["red", "green"]), ("conf=0.97", ["red"]), ("classes=green", ["green"]), ("classes=1,red", ["red", "green"]),
     ("max_detections=1&iou=0", ["red"]), ("conf=&iou=&classes=", ["red", "green"])],
)  # fmt: skip
def test_options(client, query, expected):
    assert names(client.post(encoded(BOTH), query)) == expected


def test_a_request_overrides_what_the_server_was_started_with(toy):
    with serving(toy, conf=0.97) as client:
        assert [len(names(client.post(encoded(BOTH), query))) for query in ("", "conf=0")] == [1, 16 * 2]


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        ({"body": b""}, "empty"),
        ({"body": str(SAMPLE)}, "not an image"),
        ({"body": SAMPLE.as_uri(), "Content-Type": "text/uri-list"}, "not an image"),
        ({"body": SAMPLE.read_bytes()[:3000]}, "damaged"),
        ({"body": encoded(), "query": f"path={SAMPLE}"}, "path: no such option"),
        ({"body": encoded(), "query": "conf=25"}, "conf: "),
        ({"body": encoded(), "query": "iou=nan"}, "iou: "),
        ({"body": encoded(), "query": "classes=gren"}, "did you mean 'green'"),
        ({"body": encoded(), "Content-Type": "multipart/form-data"}, "form is damaged"),
        ({"body": encoded(), "Content-Type": "multipart/form-data; boundary=x"}, "form"),
        (form(files={"file": (None, str(SAMPLE))}), "no whole file"),
        (form(files={"a": encoded(), "b": encoded()}), "several files"),
        (form(files={"a": encoded()}, data={"conf": 0.9}), "conf goes in the query"),
        (form(files={"a": encoded()}, data=dict.fromkeys(map(str, range(99)), "x")), "fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_explained(client, sent, told):
    status, answer = client.post(**sent)
    assert status == 422 and told in answer["detail"]


def test_clients_at_once_each_get_their_own_answer(client, toy):
    pictures = [picture(index % 4, index // 4 % 4) for index in range(48)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(client.post, map(encoded, pictures)))
    assert replies == [(200, toy(each).to_json()) for each in pictures]


def test_health_and_description(client):
    assert client.call("GET", "/health") == (200, {"status": "ok", "queued": 0})
    route = client.call("GET", "/openapi.json")[1]["paths"]["/detect"]["post"]
    assert {"conf", "iou"} <= {parameter["name"] for parameter in route["parameters"]}
    assert {"200", "413", "422", "503"} <= set(route["responses"])
    assert "multipart/form-data" in route["requestBody"]["content"]
