from pathlib import Path

import pytest
from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.media.gallery import save_annotated
from yolo_engine.media.sources import find_images


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.JPG", "a [1].png", "a.txt", "._b.JPG", "sub/c.jpg", ".git/d.jpg", "empty/e.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["."], ["a [1].png", "b.JPG", "sub/c.jpg"]),
        (["**"], ["a [1].png", "b.JPG", "sub/c.jpg"]),
        (["a*"], ["a [1].png"]),
        (["**/*.jpg"], ["sub/c.jpg"]),
        (["a [1].png", "a.txt"], ["a [1].png", "a.txt"]),
        (["sub", "b.JPG", "./sub/c.jpg"], ["sub/c.jpg", "b.JPG"]),
    ],
)
def test_files_folders_and_patterns(sources, expected):
    assert find_images(sources) == [Path(name) for name in expected]


@pytest.mark.parametrize(
    ("source", "message"), [("x.jpg", "no such file"), ("*.gif", "no such"), ("", "no such"), ("empty", "no images")]
)
def test_a_source_that_gives_nothing_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        find_images(["b.JPG", source])


def test_linked_folders_are_followed_but_not_in_circles():
    Path("empty/link").symlink_to("../sub")
    Path("sub/loop").symlink_to(".")
    assert find_images(["empty"]) == [Path("empty/link/c.jpg")]


def test_annotated_pictures_are_taken_only_by_name(caplog):
    save_annotated(Image.new("RGB", (4, 4)), Path("sub/drawn.jpg"), Path("b.JPG"))
    assert find_images(["sub"]) == [Path("sub/c.jpg")]
    assert "leaving out 1 annotated" in caplog.text
    assert find_images(["sub/drawn.jpg"]) == [Path("sub/drawn.jpg")]


def test_a_phones_heic_photographs_are_found():
    Path("sub/IMG_1.HEIC").touch()
    assert find_images(["sub"]) == [Path("sub/IMG_1.HEIC"), Path("sub/c.jpg")]
