from collections import defaultdict

import numpy as np
import pytest

from yolo_engine import Detections, InputError
from yolo_engine.pipeline.counting import Passage, checked_line, in_pixels
from yolo_engine.pipeline.tracking import Tracker

ACROSS = (0, 500, 1000, 500)


def frame(number, *rows):
    """Each row is a centre, a score, a class, and optionally a side."""
    rows = np.array([(*row, 80)[:5] for row in sorted(rows, key=lambda row: -row[2])], np.float32).reshape(-1, 5)
    boxes = np.hstack([rows[:, :2] - rows[:, 4:] / 2, rows[:, :2] + rows[:, 4:] / 2])
    names = "car", "truck", "person"
    return Detections(boxes, rows[:, 2], rows[:, 3].astype(int), names, 1000, 1000, frame=number, time=number / 25)


def follow(frames, lines=()):
    tracker = Tracker(0.25, lines)
    return [tracker(frame(number, *rows)) for number, rows in enumerate(frames)]


def ids(frames):
    return [tracks.track_ids.tolist() for tracks in follow(frames)]


def test_empty_frames():
    assert ids([[], []]) == [[], []]


def test_one_sure_frame_confirms_nothing_but_at_the_start():
    assert ids([[(100, 100, 0.9, 0)], [(500, 500, 0.9, 0)], [(500, 500, 0.2, 0)], [(500, 500, 0.3, 0)]]) == [
        [1], [], [], [2]
    ]  # fmt: skip


def test_low_scores_continue_a_track_and_start_none():
    assert ids([[(100, 100, score, 0), (500, 500, 0.2, 0)] for score in (0.9, *[0.12] * 40, 0.9)]) == [[1]] * 42


@pytest.mark.parametrize(("hidden", "expected"), [(20, 1), (30, 2)])
def test_a_hidden_object_is_remembered_for_a_second(hidden, expected):
    frames = [[(100 + 10 * step, 100, 0.9, 0)] * (not 10 <= step < 10 + hidden) for step in range(50)]
    assert ids(frames)[-1] == [expected]


def test_the_class_is_a_vote_and_crossings_follow_it():
    frames = [[(500, 450 + 10 * step, 0.6, step < 10 or step % 4 == 0)] for step in range(40)]
    followed = follow(frames + [[]] * 40, [ACROSS])
    assert {tracks.track_ids[0] for tracks in followed[:40]} == {1}
    assert (followed[9].labels, followed[9].counts[0]["down"]) == (["truck"], {"truck": 1})
    assert (followed[36].labels, followed[-1].counts) == (
        ["car"],
        [{"line": list(ACROSS), "up": {}, "down": {"car": 1}}],
    )


@pytest.mark.parametrize(
    ("other", "objects"),
    [((502, 500, 0.8, 1), 1), ((500, 470, 0.8, 2), 2), ((500, 490, 0.4, 0, 40), 1), ((500, 490, 0.7, 0, 40), 2)],
    ids=["a second class", "a rider", "a doubtful part", "a sure object in front"],
)
def test_what_counts_as_one_object(other, objects):
    assert len(ids([[(500, 500, 0.9, 0), other]] * 3)[-1]) == objects


@pytest.mark.parametrize("seed", range(4))
def test_two_way_traffic_with_noise_misses_and_flicker(seed):
    random, frames = np.random.default_rng(seed), defaultdict(list)
    for car in range(20):
        lane, start, speed = car % 5, 60 * (car // 5) + random.integers(10), random.uniform(14, 20)
        for step, travelled in enumerate(np.arange(50, 950, speed)):
            if random.random() > 0.15:
                place = random.normal((150 + 120 * lane, travelled if lane < 3 else 1000 - travelled), 3)
                frames[start + step].append((*place, random.uniform(0.1, 0.9), random.random() < 0.2))
    followed = follow([frames[number] for number in range(max(frames) + 1)], [ACROSS])
    assert followed[-1].counts == [{"line": list(ACROSS), "up": {"car": 8}, "down": {"car": 12}}]
    assert len({number for tracks in followed for number in tracks.track_ids}) == 20


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("line", "way", "expected"),
    [
        ((0, 50, 100, 50), [(50, 10), (50, 50), (50, 90)], {"down": 1}),
        ((0, 50, 100, 50), [(50, 90), (50, 10), (50, 90), (50, 10)], {"up": 2, "down": 1}),
        ((50, 0, 50, 100), [(10, 50), (90, 50)], {"right": 1}),
        ((40, 0, 60, 100), [(90, 50), (10, 50)], {"left": 1}),
        ((0, 50, 100, 50), [(50, 49), (50, 51)] * 9, {}),  # parked on it
        ((0, 50, 100, 50), [(50, 10), *[(50, 49), (50, 51)] * 9, (50, 90)], {"down": 1}),
        ((0, 50, 100, 50), [(50, 10), (150, 10), (150, 90), (50, 90)], {}),  # around its end
    ],
)
def test_crossings(line, way, expected, reverse):
    passage = Passage(line[2:] + line[:2] if reverse else line)
    for x, y in way:
        passage.follow((x - 10, y - 10, x + 10, y + 10))
    assert passage.crossings == expected


def test_lines():
    assert in_pixels(checked_line("0, .5, 1, .5"), 640, 480) == (0, 240, 640, 240)
    for wrong in ("1,2,3", "a,b,c,d", "5,5,5,5", "0,0,nan,9", 3, "0,900,1920,900"):
        with pytest.raises(InputError, match="counting line"):
            in_pixels(checked_line(wrong), 640, 480)


def test_rows_keep_their_ids_and_convert_to_supervision():
    (tracks,) = follow([[(100, 100, 0.9, 0), (500, 500, 0.8, 2)]])
    converted = tracks["person"].to_supervision()
    assert (converted.tracker_id.tolist(), converted.xyxy.tolist()) == ([2], [[460, 460, 540, 540]])
