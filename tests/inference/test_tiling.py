import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inference.toy import picture, write_model
from yolo_engine import Detections, Detector, InputError
from yolo_engine.inference.tiling import TiledDetector, tile_grid


class Oracle:
    """Boxes each grey level exactly, but sees nothing in a view that is wider than `sight`."""

    def __init__(self, sight, score=0.5):
        self.sight, self.score = sight, score
        self.architecture = SimpleNamespace(input=SimpleNamespace(channels=1), input_size=(100, 100), diou_beta=None)
        self.names = ("thing",)

    def __call__(self, frame):
        boxes, pixels = [], frame.pixels
        for level in np.unique(pixels[pixels > 0]) if pixels.shape[1] <= self.sight else ():
            rows, columns = np.nonzero(pixels[..., 0] == level)
            boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        columns = np.array(boxes, np.float32).reshape(-1, 4), np.full(len(boxes), self.score, np.float32)
        return Detections(*columns, np.zeros(len(boxes), np.int64), self.names, *pixels.shape[1::-1])

    def _detect(self, _, frame):
        return self(frame)

    def _stream(self, _, images, *__):
        return map(self, images)


def find(oracle, *boxes):
    pixels = np.zeros((340, 500), np.uint8)  # tiles start at every 80 pixels
    for level, (left, top, right, bottom) in enumerate(boxes, 1):
        pixels[top:bottom, left:right] = level
    return sorted(TiledDetector(oracle)(pixels).boxes.astype(int).tolist())


@pytest.mark.parametrize("sight", [100, 300, 500])
@pytest.mark.parametrize(
    "boxes",
    [
        [],
        [[0, 0, 9, 9], [490, 330, 500, 340]],  # the image's edges are no seams
        [[85, 85, 95, 95]],  # whole in four tiles
        [[90, 30, 120, 50]],  # cut in one, whole in the next
        [[60, 60, 130, 130]],  # cut in all four
        [[30, 30, 470, 50]],  # through six tiles
        [[20, 20, 480, 320]],
        [[60, 20, 130, 35], [60, 35, 130, 50]],  # neighbours on one seam stay apart
    ],
)
def test_an_object_comes_out_once_and_whole(sight, boxes):
    assert find(Oracle(sight), *boxes) == boxes


@given(st.integers(0, 300), st.integers(0, 200), st.integers(4, 200), st.integers(4, 140), st.sampled_from([100, 500]))
def test_wherever_it_lies(left, top, width, height, sight):
    box = [left, top, left + width, top + height]
    assert find(Oracle(sight), box) == [box]


@pytest.mark.parametrize(("score", "expected"), [(0.5, []), (0.9, [[60, 20, 100, 40]])])
def test_a_piece_that_nothing_confirms_needs_a_high_score(score, expected):
    class OneEyed(Oracle):
        def _stream(self, _, images, *__):
            return (found if index == 0 else found[:0] for index, found in enumerate(map(self, images)))

    assert find(OneEyed(100, score), [60, 20, 130, 40]) == expected


@given(st.integers(1, 700), st.integers(17, 700), st.integers(16, 200), st.floats(0.05, 0.9))
def test_the_finest_tiles_cover_the_image_and_overlap(height, width, side, overlap):
    tiles = tile_grid((width, min(height, side)), (side, side), overlap)
    lefts = [left for left, _, right, _ in tiles if right - left == side]
    assert bool(tiles) == (width > side)
    assert not tiles or (lefts[0], lefts[-1]) == (0, width - side)
    assert all(0 < step <= side * (1 - overlap) + 1e-9 for step in np.diff(lefts))


def test_too_many_tiles_are_refused_at_once():
    with pytest.raises(InputError, match="larger ones"):
        tile_grid((13_000, 13_000), (16, 16), 0.2)


@pytest.fixture
def detector(tmp_path):
    return Detector(write_model(tmp_path))


def test_tiles_find_what_the_whole_image_is_too_coarse_for(detector):
    pixels = np.zeros((320, 320, 3), np.uint8)
    pixels[11:13, 11:13, 0] = pixels[299:301, 299:301, 1] = 255
    assert len(detector(pixels)) == 0
    tiled = TiledDetector(detector)
    found = tiled(pixels, iou=0.1)
    assert (found.labels, found.width) == (["red", "green"], 320)
    np.testing.assert_allclose(found.boxes, [[4, 4, 20, 20], [292, 292, 308, 308]], atol=1e-3)
    assert tiled(pixels, max_detections=1).labels == ["red"]
    assert tiled(pixels, iou=0.1, classes=["green"]).labels == ["green"]


def test_an_image_of_one_tile_gives_the_plain_answer_and_a_stream_goes_on_after_an_error(detector):
    failed = []
    (found,) = TiledDetector(detector).stream(["gone.png", picture()], on_error=lambda path, _: failed.append(path))
    assert (found.records(), failed) == (detector(picture()).records(), ["gone.png"])


def test_tiles_are_not_all_held_at_once(detector):
    pixels, tiled = np.zeros((4000, 4000, 3), np.uint8), TiledDetector(detector, 200, overlap=0.5)
    tracemalloc.start()
    try:
        tiled(pixels)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * pixels.nbytes  # the tiles add up to nine times the image
    finally:
        tracemalloc.stop()
