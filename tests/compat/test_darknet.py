import ctypes
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.inference.toy import picture, write_model
from yolo_engine import InputError
from yolo_engine.compat import darknet

FRAME = picture(0, 0, cell=(16, 8)) + picture(2, 3, (0, 255, 0), (16, 8))
FOUND = [("green", "95.26", (40, 28, 32, 16)), ("red", "98.2", (8, 4, 32, 16))]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    Path("toy.names").rename("obj.names")
    Path("obj.data").write_text("classes = 2\nnames = obj.names\n")
    return darknet.load_network("toy.cfg", "obj.data", "toy.weights", batch_size=1)


def filled(data):
    darknet.copy_image_from_bytes(image := darknet.make_image(64, 32, 3), data)
    return image


@pytest.mark.parametrize("data", [FRAME.tobytes(), FRAME, FRAME.ctypes.data_as(ctypes.c_char_p)], ids=type)
def test_boxes_are_centred_unclipped_and_lowest_first(model, data):
    network, names, colors = model
    assert (darknet.network_width(network), darknet.network_height(network), names) == (32, 32, list(colors))
    assert darknet.detect_image(network, names, filled(data)) == FOUND


def test_thresholds(model):
    network, names, _ = model
    assert darknet.detect_image(network, names, filled(FRAME), thresh=0.97) == FOUND[1:]
    assert darknet.detect_image(network, names, darknet.make_image(8, 8, 3)) == []
    counts = [len(darknet.detect_image(network, names, filled(FRAME), 0.01, nms=nms)) for nms in (0, 0.1)]
    assert counts[0] == 32 > counts[1]


def test_load_image(model):
    Image.fromarray(FRAME).save("a.png")
    image = darknet.load_image(b"a.png", 0, 0)
    assert darknet.detect_image(*model[:2], image) == FOUND
    assert (image.w, image.h, image.c) == (64, 32, 3)
    darknet.free_image(image)
    assert darknet.detect_image(*model[:2], darknet.load_image("a.png", 32, 32))[0][2] == (20, 28, 16, 16)


def test_what_would_crash_darknet_is_explained(model):
    with pytest.raises(InputError, match="6,144 bytes, not 9"):
        filled(bytes(9))
    with pytest.raises(InputError, match="comes second"):
        darknet.load_network("obj.data", "toy.cfg", "toy.weights")
    darknet.free_network_ptr(model[0])
    with pytest.raises(InputError, match="freed"):
        darknet.network_width(model[0])


def test_drawing_is_in_place_in_the_given_colours():
    image, box = np.zeros((200, 200, 3), np.uint8), (100.2, 100, 80, 60)
    assert darknet.bbox2points(box) == (60, 70, 140, 130)
    assert not darknet.draw_boxes([], image, {}).any()
    assert darknet.draw_boxes([("dog", "50.0", box)], image, {"dog": (1, 2, 3)}) is image
    assert (image[130, 100].tolist(), image[100, 100].tolist(), image.max() > 200) == ([1, 2, 3], [0, 0, 0], True)


def test_printing(capsys):
    darknet.print_detections(FOUND)
    darknet.print_detections(FOUND[1:], True)
    place = "    (left_x: 8   top_y:  4   width:   32   height:  16)"
    assert capsys.readouterr().out == f"\nObjects:\ngreen: 95.26%\nred: 98.2%\n\nObjects:\nred: 98.2%{place}\n"
