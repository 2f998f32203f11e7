from io import BytesIO

import pytest
from PIL import Image

from tests.inference.toy import picture
from tests.serving.client import encoded, serving
from yolo_engine import Detector
from yolo_engine.serving.access import Access

NAME = "<img src=x onerror=alert(1)>"
BOX = """(() => {
  const [view, box] = ["#view", "#view div"].map((name) => document.querySelector(name).getBoundingClientRect());
  return [[box.left - view.left, box.top - view.top, box.right - view.left, box.bottom - view.top], view.width,
          [box.x + box.width / 2, box.y + box.height / 2]];
})()"""


def test_a_dropped_picture_shows_its_boxes(browser, toy, tmp_path):
    def says(text):
        return browser.wait_for(f"$('status').textContent.includes({text!r})")

    def enter(field, value):
        browser.evaluate(f"$({field!r}).value = {value!r}; $({field!r}).dispatchEvent(new Event('change'))")

    (photo := tmp_path / "<b>photo.png").write_bytes(encoded(picture(cell=(80, 40))))
    (notes := tmp_path / "notes.txt").write_text("no picture")
    detector = Detector(toy.architecture.path, names=[NAME, "green"])
    with serving(detector, Access("s3cret")) as client:
        browser.open(client.url)
        browser.drop(photo)
        says("enter this server's token")
        enter("token", "s3cret")
        says("<b>photo.png, 320 x 160: 1 object")
        corners, width, centre = browser.evaluate(BOX)
        assert [corner * 320 / width for corner in corners] == pytest.approx(detector(photo).boxes[0], abs=1)
        assert browser.evaluate("$('view').textContent") == f"{NAME} 98%"
        assert browser.evaluate("document.querySelectorAll('img, b').length") == 0
        browser.evaluate("Object.assign(new Image(), {src: pictureUrl}).decode()")
        assert Image.open(BytesIO(browser.screenshot())).getpixel(tuple(map(int, centre)))[:3] == (255, 0, 0)

        enter("conf", "0.99")
        says("no objects")
        browser.drop(notes)
        says("not an image")
        fetched = browser.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
        assert all(url.startswith(client.url) for url in fetched)
