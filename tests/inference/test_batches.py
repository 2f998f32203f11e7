from itertools import count

import numpy as np
import pytest
from PIL import Image, ImageSequence

from yolo_engine.errors import InputError
from yolo_engine.inference import batches
from yolo_engine.inference.batches import read_batches


def flat(value):
    return np.full((4, 4, 3), value, np.uint8)


def values(sources, size=3, on_error=None):
    return [[frame.pixels[0, 0, 0] for frame in batch] for batch in read_batches(sources, 3, size, on_error)]


def test_no_sources_give_no_batches():
    assert values([]) == []


def test_files_and_arrays_keep_their_order(tmp_path):
    for value in range(0, 7, 2):
        Image.fromarray(flat(value)).save(tmp_path / f"{value}.png")
    sources = [flat(value) if value % 2 else tmp_path / f"{value}.png" for value in range(7)]
    assert values(sources) == [[0, 1, 2], [3, 4, 5], [6]]


def test_a_source_may_refill_one_buffer(tmp_path):
    def camera(buffer):
        for value in range(4):
            buffer[:] = value
            yield buffer

    first, *rest = (Image.fromarray(flat(value)) for value in range(4))
    first.save(tmp_path / "pages.tif", save_all=True, append_images=rest)
    with Image.open(tmp_path / "pages.tif") as pages:
        assert values(camera(flat(0))) == values(ImageSequence.Iterator(pages)) == [[0, 1, 2], [3]]


def test_an_endless_source_is_read_only_a_little_ahead():
    counter = count()
    stream = read_batches((flat(0) for _ in counter), 3, 4, None)
    for _ in range(10):
        next(stream)
    assert next(counter) <= 44


def test_large_images_make_small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2 * flat(0).nbytes)
    assert values(map(flat, range(5)), size=16) == [[0, 1], [2, 3], [4]]


def test_an_unreadable_source_raises_in_its_turn():
    stream = read_batches([flat(0), "missing.jpg", flat(1)], 3, 4, None)
    assert len(next(stream)) == 1
    with pytest.raises(InputError, match=r"missing\.jpg"):
        next(stream)


def test_unreadable_sources_can_be_skipped():
    told = []
    sources = ["a.jpg", flat(0), "b.jpg", "c.jpg", flat(1)]
    assert values(sources, on_error=lambda source, _: told.append(source)) == [[0], [1]]
    assert told == ["a.jpg", "b.jpg", "c.jpg"]
