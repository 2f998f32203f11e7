from pathlib import Path

import pytest
from PIL import Image

from yolo_engine.errors import InputError
from yolo_engine.media.gallery import Gallery, save_annotated
from yolo_engine.media.images import image_size


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(folder, *names):
    sources = [Path(name) for name in names]
    gallery = Gallery(Path(folder), sources)
    paths = [gallery.reserve(source) for source in sources]
    for path, source in zip(paths, sources, strict=True):
        save_annotated(Image.new("RGB", (4, 4)), path, source)
    return [path.as_posix() for path in paths]


def test_folders_are_mirrored_below_the_common_parent():
    assert save("out", "in/a/x.jpg", "in/a/../b/x.jpg") == ["out/a/x.jpg", "out/b/x.jpg"]


def test_names_that_differ_only_in_suffix_or_case_stay_apart_on_every_run():
    for _ in range(2):
        assert save("out", "x.jpg", "x.png", "X.bmp") == ["out/x.jpg", "out/x-2.jpg", "out/X-3.jpg"]


def test_an_earlier_picture_of_another_image_is_kept():
    assert save("out", "a/x.jpg") + save("out", "b/x.jpg") == ["out/x.jpg", "out/x-2.jpg"]


def test_a_file_that_we_did_not_draw_is_kept():
    Path("x.jpg").write_text("mine")
    assert save(".", "in/x.jpg") == ["x-2.jpg"]
    assert Path("x.jpg").read_text() == "mine"


def test_an_earlier_picture_is_kept_when_it_is_an_input():
    assert save(".", "x.png") == ["x.jpg"]
    assert save(".", "x.png", "x.jpg") == ["x-2.jpg", "x-3.jpg"]


def test_a_file_is_refused_as_the_folder():
    Path("out.jpg").touch()
    with pytest.raises(InputError, match="is a file"):
        save("out.jpg", "x.jpg")


def test_a_picture_too_long_for_jpeg_is_shrunk():
    save_annotated(Image.new("RGB", (70_000, 2)), Path("long.jpg"), Path("long.png"))
    assert image_size("long.jpg")[0] <= 65_500
