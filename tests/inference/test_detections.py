import json
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from yolo_engine import Detections, InputError

BOXES = np.array([[0, 0, 4, 4], [1.1, 1, 5, 5], [2, 2, 6, 6]], np.float32)
FOUND = Detections(BOXES, np.array([0.9, 0.6, 0.3], np.float32), np.array([1, 0, 1]), ("cat", "dog"), 64, 48)


@pytest.mark.parametrize(
    ("index", "rows"),
    [(FOUND.scores > 1, []), ([], []), (FOUND.class_ids == 1, [0, 2]), (slice(2), [0, 1]), ([2, 0], [2, 0]), (-1, [2])],
)
def test_indexing_keeps_the_columns_aligned(index, rows):
    part = FOUND[index]
    assert (len(part), part.width, part.height, part.names) == (len(rows), 64, 48, FOUND.names)
    assert part.records() == [FOUND.records()[row] for row in rows]


def test_iterating_gives_single_rows():
    assert [row.labels for row in FOUND] == [["dog"], ["cat"], ["dog"]]


def test_repr_counts_the_classes():
    assert repr(FOUND) == "<Detections in 64 x 48: 2 dog, 1 cat>"
    assert repr(FOUND[:0]) == "<Detections in 64 x 48: nothing>"


def test_records_are_short_json():
    assert (
        json.dumps(FOUND[1].records()) == '[{"box": [1.1, 1.0, 5.0, 5.0], "score": 0.6, "class_id": 0, "name": "cat"}]'
    )


def test_ragged_columns_are_refused():
    with pytest.raises(ValueError, match=r"\[N, 4\]"):
        Detections(BOXES[:2], FOUND.scores, FOUND.class_ids, FOUND.names, 64, 48)


def test_a_class_is_chosen_by_name():
    assert FOUND["dog"].records() == FOUND[[0, 2]].records()
    with pytest.raises(InputError, match="no class named 'dgo'"):
        FOUND["dgo"]
    with pytest.raises(TypeError, match=r"found\['dog'\]"):
        FOUND[FOUND.labels == "dog"]


def test_printing_lists_the_objects():
    assert str(FOUND[0]) == "image (64 x 48): 1 dog\n   90.0%  [   0,    0,    4,    4]  dog"
    frame = replace(FOUND[:0], source="a.mp4", frame=3, time=0.12)
    assert str(frame) == "a.mp4, frame 3 at 0.120 s (64 x 48): nothing"


def test_it_draws_on_its_file_its_kept_image_or_one_that_is_given(tmp_path):
    image = np.full((48, 64, 3), 9, np.uint8)
    Image.fromarray(image).save(tmp_path / "x.png")
    picture = FOUND.draw(image)
    assert picture == replace(FOUND, image=image).draw() == replace(FOUND, source=str(tmp_path / "x.png")).draw()
    assert (np.asarray(picture) != image).any()
    with pytest.raises(InputError, match="keep_images"):
        FOUND.draw()


def test_a_notebook_gets_a_small_picture_even_without_the_image():
    assert Image.open(BytesIO(replace(FOUND, width=8000, height=4000)._repr_jpeg_())).size == (1024, 512)
