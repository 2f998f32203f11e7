import shutil
import threading
import time
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.inference.toy import picture
from tests.media.clips import PASSWORD, jpeg_part, read_clip, serve, write_clip
from yolo_engine.errors import InputError
from yolo_engine.media import connection, video
from yolo_engine.media.feeds import Feed
from yolo_engine.media.gallery import is_annotated
from yolo_engine.media.recording import record
from yolo_engine.media.video import VideoReader

MARKED = picture(0, 1, (255, 255, 255), cell=(24, 16))  # differs from each of its turns and mirror images
NOISE = list(np.random.default_rng(0).integers(0, 256, (50, 32, 32, 3), np.uint8))
UNEVEN = [0, 40, 50, 300, 333, 2000, 2040]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source, **options):
    with VideoReader(Feed.parse(source) or Path(source), **options) as reader:
        return list(reader)


def copy(source, target="copy.mp4"):
    with VideoReader(Path(source)) as reader, record(target, reader) as add:
        for frame in reader:
            add(Image.fromarray(frame.pixels), frame.time)
    return Path(target)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("пляж: 100%d.MOV", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("a.avi", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.webm", "libvpx"),
    ],
)
def test_frames_are_numbered_and_timed_from_zero(name, codec):
    frames = read(write_clip(name, [picture(index % 4) for index in range(12)], codec=codec))
    assert [frame.number for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)
    assert [frame.pixels[20, :, 0].argmax() // 8 for frame in frames] == [0, 1, 2, 3] * 3


def test_time_goes_on_where_two_recordings_are_joined():
    Path("twice.ts").write_bytes(2 * Path(write_clip("once.ts", NOISE)).read_bytes())
    with VideoReader(Path("twice.ts")) as reader:
        assert [frame.time for frame in reader] == pytest.approx(np.arange(100) / 25)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_frame_rate_is_kept(name):
    write_clip(name, [MARKED] * len(UNEVEN), UNEVEN)
    assert read_clip(copy(name))[0] == pytest.approx(np.array(UNEVEN) / 1000)


def test_the_length_is_kept():
    with av.open(str(copy(write_clip("a.mp4", NOISE)))) as container:
        assert (container.duration, container.streams.video[0].average_rate) == (2 * av.time_base, 25)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_rotation_is_applied(quarters, mirrored):
    write_clip("a.mp4", [MARKED] * 2, prepare=lambda stream: stream.set_display_rotation(90 * quarters, hflip=mirrored))
    upright = np.rot90(MARKED, quarters)[:, :: -1 if mirrored else 1]
    for frame in [*read("a.mp4"), *read(copy("a.mp4"))]:
        np.testing.assert_array_equal(frame.pixels > 127, upright > 127)


def test_pixels_that_are_not_square_keep_their_shape():
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    with VideoReader(copy(write_clip("a.mp4", [MARKED], prepare=widen))) as reader:
        assert reader.pixel_aspect == Fraction(4, 3)


@pytest.mark.parametrize("pix_fmt", ["yuv444p", "yuv444p10le", "bgr0"])
def test_the_copy_suits_a_browser_and_keeps_its_colours(pix_fmt):
    colored = np.full((33, 47, 3), (200, 30, 90), np.uint8)
    path = copy(write_clip("a.mkv", [colored] * 3, codec="ffv1", pix_fmt=pix_fmt))
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 48, 34)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert abs(read(path)[0].pixels.astype(int) - colored[0, 0]).max() <= 4  # two trips through 8-bit YUV
    assert is_annotated(path)


def test_a_change_of_size_in_mid_stream_is_scaled_away():
    Path("a.mjpeg").write_bytes(b"".join(jpeg_part(p).partition(b"\r\n\r\n")[2] for p in (picture(), MARKED, MARKED)))
    assert [frame.pixels.shape[:2] for frame in read("a.mjpeg")] == [(32, 32), (64, 96), (64, 96)]
    assert [pixels.shape[:2] for pixels in read_clip(copy("a.mjpeg"))[1]] == [(32, 32)] * 3


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_file_that_is_cut_short_gives_its_frames_and_then_says_so(name, options):
    whole = Path(write_clip(name, NOISE, **options)).read_bytes()
    Path(name).write_bytes(whole[: len(whole) // 2])
    frames = []
    with pytest.raises(InputError, match=f"{name}: cut short"), VideoReader(Path(name)) as reader:
        frames.extend(reader)
    assert 10 < len(frames) < 40


@pytest.mark.parametrize("content", [b"", b"<html></html>", b"\0\0\0\x18ftypmp42" + bytes(99)])
def test_what_is_no_video_is_refused(content):
    Path("a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"^a\.mp4: "):
        read("a.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_damage_gives_frames_or_a_clean_refusal(name):
    whole, refusals = np.fromfile(write_clip(name, NOISE[:6]), np.uint8), 0
    for seed in range(15):
        damaged, random = whole.copy(), np.random.default_rng(seed)
        damaged[random.integers(0, len(whole), 30)] = random.integers(0, 256, 30)
        damaged.tofile(name)
        try:
            assert np.all(np.diff([frame.time for frame in read(name)]) > 0)
        except InputError:
            refusals += 1
    assert refusals


def test_a_recording_never_replaces_its_source():
    with pytest.raises(InputError, match="also an input"):
        copy(write_clip("a.mp4", [MARKED]), "./a.mp4")


@pytest.mark.parametrize(("stop", "frames"), [(KeyboardInterrupt, 1), (OSError, 3)])
def test_ctrl_c_saves_a_recording_and_a_failure_keeps_the_old_one(stop, frames):
    copy(write_clip("a.mp4", [MARKED] * 3))
    with pytest.raises(stop), VideoReader(Path("a.mp4")) as reader, record("copy.mp4", reader) as add:
        add(Image.fromarray(MARKED), 0)
        raise stop
    assert len(read("copy.mp4")) == frames
    assert sorted(path.name for path in Path().iterdir()) == ["a.mp4", "copy.mp4"]


def test_a_live_source_gives_its_newest_frame():
    busy = threading.Event()

    def chunks():
        while not busy.wait(0.005):
            yield jpeg_part(picture(0))
        yield from [jpeg_part(picture(0))] * 50 + [jpeg_part(picture(3))]

    with serve(chunks) as url, VideoReader(Feed.parse(url), reconnect=0) as reader:
        frames = iter(reader)
        first = next(frames)
        busy.set()
        reader._thread.join()
        (last,) = frames
    assert (reader.live, last.pixels[20, :, 0].argmax() // 8) == (True, 3)
    assert last.number > first.number + 50
    assert last.time > first.time


def test_every_frame_of_a_live_source_can_be_asked_for():
    with serve(lambda: [jpeg_part(MARKED)] * 30) as url:
        assert [frame.number for frame in read(url, every_frame=True)] == list(range(30))


def test_a_file_on_a_server_is_not_live():
    with serve(lambda: [Path(write_clip("a.mkv", NOISE)).read_bytes()], "video/x-matroska") as url:
        assert len(read(url)) == len(NOISE)


def test_a_silent_or_refusing_stream_is_named_without_its_password(monkeypatch):
    def silence():
        time.sleep(1)
        yield b""

    with serve(silence) as url:
        with pytest.raises(InputError, match="401") as refused:
            read(url.replace(PASSWORD, PASSWORD + "2"))
        monkeypatch.setattr(connection, "TIMEOUT", 0.1)
        with pytest.raises(InputError, match="no answer") as silent:
            read(url)
    for error in (refused.value, silent.value):
        assert str(error).startswith("http://127.0.0.1:")
        assert PASSWORD not in str(error)
        assert error.__context__ is None


@pytest.mark.parametrize("every_frame", [False, True])
def test_a_stream_that_drops_is_opened_again_with_growing_pauses(monkeypatch, caplog, every_frame):
    monkeypatch.setattr(video, "_FIRST_PAUSE", 0.02)
    visits = []

    def chunks():
        visits.append(time.monotonic())
        if len(visits) in (1, 5):
            yield from [jpeg_part(picture(len(visits) // 2))] * 5

    frames = []
    with serve(chunks) as url, pytest.raises(InputError, match=r"after 10 frames, and did not come back within 1 s"):
        frames.extend(VideoReader(Feed.parse(url), every_frame, reconnect=1))
    assert [frame.pixels[20, :, 0].argmax() // 8 for frame in (frames[0], frames[-1])] == [0, 2]
    assert frames[-1].number == 9
    assert all(later.time > earlier.time for earlier, later in pairwise(frames))
    assert frames[-1].time > 0.3  # the outage counts
    assert np.all(np.diff(visits[:5]) >= [0.02, 0.04, 0.08, 0.16])
    assert (caplog.text.count("reconnecting"), PASSWORD in caplog.text) == (2, False)


def test_stop_ends_the_wait_to_reconnect():
    with serve(lambda: iter([jpeg_part(MARKED)] * 3)) as url:
        (stop := threading.Event()).set()
        assert len(read(url, every_frame=True, stop=stop, reconnect=float("inf"))) == 3


def test_a_file_that_is_served_without_its_length_is_read_once():
    with serve(lambda: iter([Path(write_clip("a.ts", NOISE)).read_bytes()]), "video/mp2t") as url:
        assert len(read(url, every_frame=True)) == len(NOISE)


def test_a_live_recording_plays_at_any_moment_and_outlives_a_failure():
    with (
        serve(lambda: [jpeg_part(MARKED)] * 200) as url,
        VideoReader(Feed.parse(url), every_frame=True) as reader,
        pytest.raises(MemoryError),
        record("live.mp4", reader) as add,
    ):
        for frame in islice(reader, 110):
            add(Image.fromarray(frame.pixels), frame.time)
        shutil.copy("live.mp4", "killed.mp4")  # what SIGKILL would leave
        raise MemoryError
    assert (len(read("killed.mp4")), len(read("live.mp4"))) == (100, 110)
    assert [frame.time for frame in read("live.mp4")] == pytest.approx(np.arange(110) / 25)
    assert is_annotated(Path("killed.mp4"))
    assert sorted(path.name for path in Path().iterdir()) == ["killed.mp4", "live.mp4"]


def beep(rate):
    """Two seconds, with a tone from 1.0 to 1.2."""
    times = np.arange(2 * rate) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * times) * ((times >= 1) & (times < 1.2))


def beep_times(path):
    """When each tone begins, counted from the first picture."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    times = np.concatenate([frame.time + np.arange(frame.samples) / frame.sample_rate for frame in frames])
    loud = times[np.concatenate([abs(frame.to_ndarray()[0]) > 0.2 for frame in frames])]
    return loud[np.diff(loud, prepend=-9) > 0.3] - read_clip(path)[0][0]


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.mp4", "aac", 44_100), ("a.mkv", "libopus", 48_000), ("a.mov", "pcm_mulaw", 8000), ("a.ts", "mp2", 32_000)],
)
def test_the_copy_keeps_its_sound_in_step(name, codec, rate):
    write_clip(name, NOISE, sound=(codec, rate, beep(rate)))
    assert beep_times(copy(name)) == pytest.approx([1], abs=0.01)


def test_sound_stays_in_step_where_two_recordings_are_joined():
    Path("twice.ts").write_bytes(2 * Path(write_clip("a.ts", NOISE, sound=("mp2", 48_000, beep(48_000)))).read_bytes())
    with VideoReader(Path("twice.ts")) as reader:
        frames = list(islice(reader, 100))
    with record("copy.mp4", reader) as add:  # also shows that a recording may begin after the reader has closed
        for frame in frames[10:]:
            add(Image.fromarray(frame.pixels), frame.time)
    assert beep_times("copy.mp4") == pytest.approx([0.6, 2.6], abs=0.04)


def test_a_live_recording_keeps_its_sound():
    clip = Path(write_clip("a.ts", NOISE, sound=("aac", 48_000, beep(48_000)))).read_bytes()
    with (
        serve(lambda: iter([clip]), "video/mp2t") as url,
        VideoReader(Feed.parse(url), every_frame=True, reconnect=0) as reader,
        record("live.mp4", reader) as add,
    ):
        for frame in reader:
            add(Image.fromarray(frame.pixels), frame.time)
    assert (reader.endless, beep_times("live.mp4")) == (True, pytest.approx([1], abs=0.01))


def test_interlaced_video_loses_its_combs():
    def interlace(stream):
        stream.codec_context.options = {"x264-params": "tff=1", "crf": "5"}

    woven = np.zeros((6, 64, 128, 3), np.uint8)
    for field in range(12):  # a bar that moves between the two fields of each frame
        woven[field // 2, field % 2 :: 2, 8 * field : 8 * field + 8] = 255
    frames = read(write_clip("a.mp4", list(woven), prepare=interlace))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 25)
    assert abs(np.diff(frames[3].pixels[8:-8].astype(int), axis=0)).max() < 40


def test_hdr_is_tone_mapped():
    def as_hlg(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 18, 9

    patches = np.repeat([[[150, 90, 70], [128] * 3, [191] * 3, [230] * 3]], 16, 1).repeat(16, 0).astype(np.uint8)
    (frame,) = read(write_clip("a.mp4", [patches], pix_fmt="yuv420p10le", prepare=as_hlg))
    brown, *greys = frame.pixels[8, 8::16].astype(int)
    assert brown[0] / brown[2] > 1.08 * 150 / 70  # BT.2020's colours are washed out if they are shown as they are
    assert greys[0][0] < greys[1][0] - 10 < greys[2][0] - 20  # highlights are not clipped
