import json

import numpy as np
import pytest

from yolo_engine import Detections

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
