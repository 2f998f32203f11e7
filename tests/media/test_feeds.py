from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_engine.errors import InputError
from yolo_engine.media.feeds import Feed
from yolo_engine.media.sources import find_sources


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://cam:554/live", "rtsp://cam:554/live"),
        ("RTSP://admin:hunter2@cam/live?channel=1&subtype=0", "rtsp://cam/live?channel=1&subtype=0"),
        ("rtsp://admin:h@n/t#r?2@cam/live", "rtsp://cam/live"),
        ("http://cam/video.cgi?user=admin&pwd=hunter2", "http://cam/video.cgi?user=***&pwd=***"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=***"),
        ("http://cam/video.cgi?pwd=hun@ter2", "http://***"),
        ("rtsp://cam/Streaming/Channels/101", "rtsp://cam/Streaming/Channels/101"),
        ("http://cam/axis-cgi/mjpg/video.cgi", "http://cam/axis-cgi/mjpg/video.cgi"),
        ("rtsps://cam:7441/hunter2Xy7Q?enableSrtp", "rtsps://cam:7441/***?enableSrtp"),
        ("https://cdn/0f3a9c41be77hunter2/index.m3u8", "https://cdn/***/index.m3u8"),
        ("https://cdn/live/abcd-efgh-ijkl-hunter2.m3u8", "https://cdn/live/***.m3u8"),
        ("https://cdn/live/eyJhbGci.eyJzdWIi.hunter2/a.ts", "https://cdn/live/***/a.ts"),
        ("http://cam/live?9hunter2b8", "http://cam/live?***"),
        ("rtsp://cam/83920174", "rtsp://cam/***"),
        ("rtmp://host/live/hunter2", "rtmp://host/live/***"),
        ("0", "camera 0"),
        ("/dev/video2", "camera 2"),
    ],
)
def test_a_feed_is_named_without_its_secrets(address, shown):
    feed = Feed.parse(address)
    assert (str(feed), repr(feed)) == (shown, f"<Feed {shown}>")
    assert "ter2" not in feed.file_name


@given(st.text("Z@/:#?=&%; ", min_size=1))
def test_no_part_of_a_password_shows(password):
    assert "Z" not in str(Feed.parse(f"rtsp://admin:{password}@cam/live"))


@pytest.mark.parametrize("typed", ["rtsp:/admin:hunter2@cam/live", "admin:hunter2@cam", "rtsp//admin:hunter2@cam"])
def test_a_mistyped_address_gives_no_password_away(typed):
    with pytest.raises(InputError, match="no such file") as refusal:
        find_sources([typed])
    assert "hunter2" not in str(refusal.value)


def test_a_folder_with_a_number_for_a_name_is_no_camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("0").mkdir()
    Path("0/x.MOV").touch()
    assert find_sources(["0", "1"]) == [Path("0/x.MOV"), Feed("1", is_camera=True)]
