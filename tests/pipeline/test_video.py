from pathlib import Path

import numpy as np
import pytest

from tests.inference.toy import picture, write_model
from tests.media.clips import read_clip, write_clip
from yolo_engine import Detector, InputError
from yolo_engine.inference.video import detect_video

PICTURES = [picture(index % 4, cell=(16, 16)) for index in range(50)]


@pytest.fixture
def detector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip("a.mkv", PICTURES, codec="ffv1", pix_fmt="bgr0")
    return Detector(write_model(tmp_path))


def test_each_frame_gives_what_its_picture_gives(detector):
    results = list(detect_video(detector, "a.mkv", out="out.mp4"))
    assert [found.records() for found in results] == [detector(pixels).records() for pixels in PICTURES]
    assert [(found.source, found.frame, found.time) for found in results] == [("a.mkv", i, i / 25) for i in range(50)]
    times, drawn = read_clip("out.mp4")
    assert times == pytest.approx(np.arange(50) / 25)
    assert abs(drawn[7].astype(int) - results[7].draw()).mean() < abs(drawn[7].astype(int) - PICTURES[7]).mean() / 2


def test_leaving_the_loop_saves_the_video_so_far(detector):
    for found in detect_video(detector, "a.mkv", out="out.mp4"):
        if found.frame == 4:
            break
    assert len(read_clip("out.mp4")[0]) == 5


def test_a_video_that_is_cut_short_is_saved_before_the_error(detector):
    Path("a.mkv").write_bytes(Path("a.mkv").read_bytes()[: Path("a.mkv").stat().st_size // 2])
    results = []
    with pytest.raises(InputError, match="cut short"):
        results.extend(detect_video(detector, "a.mkv", out="out.mp4"))
    assert len(read_clip("out.mp4")[0]) == len(results) > 5
