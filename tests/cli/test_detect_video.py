import json
import re
import signal
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.inference.toy import picture, write_model
from tests.media.clips import PASSWORD, jpeg_part, read_clip, serve, write_clip
from yolo_engine import Detections

RED = picture(cell=(16, 16))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    write_clip("clip.MP4", [RED] * 20)


def lines(path="found.json"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def signal_at(monkeypatch):
    """Send this process signals while the given line of JSON is written."""

    def arrange(line, *numbers):
        to_json, seen = Detections.to_json, []

        def spy(found):
            seen.append(found)
            for number in numbers if len(seen) == line else ():
                signal.raise_signal(number)
            return to_json(found)

        monkeypatch.setattr(Detections, "to_json", spy)

    return arrange


def endless():
    while True:
        time.sleep(0.005)
        yield jpeg_part(RED)


def test_a_video_gives_a_line_for_each_frame_and_an_annotated_copy(cli):
    status, out, err = cli("detect", "toy.cfg", "clip.MP4", "--json", "found.json", "--out", "out", "--crops", "crops")
    assert [(line["frame"], line["time"], len(line["detections"])) for line in lines()] == [
        (index, index / 25, 1) for index in range(20)
    ]
    assert (status, len(read_clip("out/clip.mp4")[0])) == (0, 20)
    assert "clip.MP4, frame 1 at 0.040 s (64 x 64): 1 red" in out
    assert "20 frames in" in err
    assert Path("crops/red/clip.MP4_000019_1.jpg").is_file()


def test_a_folder_of_images_and_videos_is_the_same_on_a_rerun(cli):
    Image.fromarray(RED).save("a.png")
    Image.fromarray(RED).save("z.png")
    Path("broken.mov").write_text("<html>")
    first = cli("detect", "toy.cfg", ".", "--out", ".", "--json", "found.json")
    after = files()
    assert (first.status, "skipped broken.mov: " in first.err) == (1, True)
    assert [line["source"] for line in lines()] == ["a.png", *["clip.MP4"] * 20, "z.png"]
    assert {"a.jpg", "clip-2.mp4", "z.jpg"} < after.keys()
    assert cli("detect", "toy.cfg", ".", "--out", ".", "--json", "found.json").out == first.out
    assert files() == after


def test_one_source_may_have_its_output_named(cli):
    for _ in range(2):
        assert cli("detect", "toy.cfg", "clip.MP4", "--out", "named.mp4", "--tile").status == 0
    assert len(read_clip("named.mp4")[0]) == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.MP4 --out clip.MP4", "also an input"),
        ("clip.MP4 --out mine.mp4", "not an earlier output"),
        ("clip.MP4 --out new.avi", "ends in .mp4"),
        ("clip.MP4 mine.mp4 --out new.mp4", "2 sources"),
        ("--json clip.MP4", "would write over clip.MP4"),
        ("clip.MP4 --labels labels", "still images"),
        ("mine.mp4 --json found.json --out out", "mine.mp4: not a video"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(cli, arguments, message):
    Path("mine.mp4").write_text("mine")
    before = files()
    status, out, err = cli("detect", "toy.cfg", *arguments.split())
    assert (status, out, len(re.findall("^(?!compiling).+", err, re.MULTILINE)), message in err) == (2, "", 1, True)
    assert files() == before


@pytest.mark.parametrize("presses", [1, 3])
def test_ctrl_c_leaves_outputs_that_are_valid_and_agree(cli, signal_at, presses):
    signal_at(5, *[signal.SIGINT] * presses)
    outputs = "--json found.json --result-json result.json --out out"
    assert cli("detect", "toy.cfg", "clip.MP4", *outputs.split()).status == 130
    assert len(lines()) == len(json.loads(Path("result.json").read_text())) == len(read_clip("out/clip.mp4")[0]) == 5


def test_sigterm_leaves_earlier_outputs_as_they_were(cli, signal_at):
    arguments = "detect", "toy.cfg", "clip.MP4", "--json", "found.json", "--out", "out"
    cli(*arguments)
    before = files()
    signal_at(5, signal.SIGTERM)
    assert cli(*arguments).status == 143
    assert files() == before


def test_a_stream_is_recorded_until_stopped_and_its_password_goes_nowhere(cli, signal_at):
    with serve(endless) as url:
        for run, number in enumerate((signal.SIGINT, signal.SIGTERM), 1):
            signal_at(4, number)
            status, out, err = cli("detect", "toy.cfg", url, "--json", "found.json", "--out", "out", "--crops", "crops")
            assert (status, len(lines())) == (130, 4 * run)  # appended
            assert PASSWORD[:4] not in out + err + str(files())
    assert [len(read_clip(path)[0]) for path in Path("out").iterdir()] == [4, 4]  # the first is not replaced


def test_ctrl_c_replaces_no_complete_output(cli, signal_at):
    arguments = "detect toy.cfg clip.MP4 --json found.json --result-json result.json --out out".split()  # noqa: SIM905
    cli(*arguments)
    before = files()
    signal_at(5, signal.SIGINT)
    assert cli(*arguments).status == 130
    assert before.items() < files().items()
    assert len(lines("found.partial.json")) == len(read_clip("out/clip.partial.mp4")[0]) == 5
    assert len(json.loads(Path("result.partial.json").read_text())) == 5
