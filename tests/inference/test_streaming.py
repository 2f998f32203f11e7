import threading
from itertools import count
from queue import SimpleQueue

import numpy as np
import pytest
from PIL import Image, ImageSequence

from yolo_engine.errors import InputError
from yolo_engine.inference import streaming
from yolo_engine.inference.streaming import Overlap


def flat(value):
    return np.full((4, 4, 3), value, np.uint8)


def first_pixels(frames):
    return [frame.pixels[0, 0, 0] for frame in frames]


def sizes(frames):
    return [len(frames)] * len(frames)


@pytest.fixture(params=[(1, 1), (1, 4), (3, 1), (2, 3)], ids=str)
def stream(request):
    def start(images, on_error=None, work=first_pixels):
        return Overlap(work, 3, *request.param).results(images, on_error)

    return start


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("length", [0, 1, 23])
def test_files_and_arrays_keep_their_order(stream, tmp_path, kind, length):
    for value in range(0, length, 2):
        Image.fromarray(flat(value)).save(tmp_path / f"{value}.png")
    sources = [flat(value) if value % 2 else tmp_path / f"{value}.png" for value in range(length)]
    assert list(stream(kind(sources))) == list(range(length))


def test_a_result_does_not_wait_for_the_next_source(stream):
    def camera():
        while (value := given.get(timeout=30)) is not None:
            yield flat(value)

    given = SimpleQueue()
    results = stream(camera())
    for burst in ([1], [2, 3, 4], [5]):
        for value in burst:
            given.put(value)
        assert [next(results) for _ in burst] == burst
    given.put(None)
    assert list(results) == []


def test_a_source_may_refill_one_buffer(stream, tmp_path):
    def camera(buffer):
        for value in range(4):
            buffer[:] = value
            yield buffer

    first, *rest = (Image.fromarray(flat(value)) for value in range(4))
    first.save(tmp_path / "pages.tif", save_all=True, append_images=rest)
    with Image.open(tmp_path / "pages.tif") as pages:
        assert list(stream(camera(flat(0)))) == list(stream(ImageSequence.Iterator(pages))) == [0, 1, 2, 3]


def test_an_endless_source_is_read_only_a_little_ahead_and_is_left_open(stream):
    counter, before = count(), set(threading.enumerate())
    source = (flat(0) for _ in counter)
    results = stream(source)
    for _ in range(10):
        next(results)
    threads = set(threading.enumerate()) - before
    results.close()
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads)
    assert next(counter) <= 23
    assert next(source) is not None


def test_a_list_is_cut_into_the_same_batches_every_time():
    assert list(Overlap(sizes, 3, 2, 3).results([flat(0)] * 11, None)) == [1] + [3] * 9 + [1]


def test_large_images_make_small_batches(monkeypatch):
    monkeypatch.setattr(streaming, "AHEAD_BYTES", 2 * flat(0).nbytes)
    assert max(Overlap(sizes, 3, 1, 16).results([flat(0)] * 20, None)) == 2


def test_an_unreadable_source_raises_in_its_turn(stream):
    results = stream([flat(7), "missing.jpg", flat(1)])
    assert next(results) == 7
    with pytest.raises(InputError, match=r"missing\.jpg"):
        next(results)


def test_unreadable_sources_can_be_skipped(stream):
    told = []
    assert list(stream(["a.jpg", flat(0), "b.jpg", "c.jpg", flat(1)], lambda source, _: told.append(source))) == [0, 1]
    assert told == ["a.jpg", "b.jpg", "c.jpg"]


def test_a_failure_of_the_model_is_not_taken_for_an_unreadable_image(stream):
    def refuse(_):
        raise InputError("no such model")

    with pytest.raises(InputError, match="no such model"):
        list(stream([flat(0)] * 3, pytest.fail, refuse))
