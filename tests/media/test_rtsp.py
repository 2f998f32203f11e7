"""A real RTSP server on loopback, which is killed and started again."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import av
import numpy as np
import pytest
from PIL import Image

from tests.media.clips import read_clip
from yolo_engine.errors import InputError
from yolo_engine.media.feeds import Feed
from yolo_engine.media.recording import record
from yolo_engine.media.video import VideoReader

pytestmark = pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx, from conda-forge")


@contextmanager
def camera(folder, port, grey):
    """Serve pictures of one grey, and silence, at /live."""
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"live": {}}}
    settings |= dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    done = threading.Event()

    def publish():
        while not done.wait(0.05):
            with (
                suppress(av.FFmpegError),
                av.open(f"rtsp://127.0.0.1:{port}/live", "w", "rtsp", {"rtsp_transport": "tcp"}) as container,
            ):
                video = container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "5"}, width=64, height=48)
                sound = container.add_stream("pcm_alaw", 8000, layout="mono")
                picture = av.VideoFrame.from_ndarray(np.full((48, 64, 3), grey, np.uint8), "rgb24")
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 320), np.int16), "s16", "mono")
                picture.pts, silence.sample_rate = 0, 8000
                while not done.wait(0.04):
                    silence.pts = 320 * picture.pts
                    container.mux(video.encode(picture) + sound.encode(silence))
                    picture.pts += 1

    with subprocess.Popen(["mediamtx"], cwd=folder, stdout=subprocess.DEVNULL) as server:
        (publisher := threading.Thread(target=publish)).start()
        try:
            yield
        finally:
            server.kill()
            done.set()
            publisher.join()


def connected(port):
    for _ in range(200):
        with suppress(InputError):
            return VideoReader(Feed(f"rtsp://127.0.0.1:{port}/live"), reconnect=20)
        time.sleep(0.05)
    pytest.fail("the server did not start")


def test_a_recording_goes_on_after_the_server_restarts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with camera(tmp_path, port, 50):
        reader = connected(port)
        frames = iter(reader)
        first = next(frames)
    with reader, camera(tmp_path, port, 200), record(tmp_path / "out.mp4", reader) as add:
        add(Image.fromarray(first.pixels), first.time)
        second = next(frame for frame in frames if frame.pixels.mean() > 125)
        add(Image.fromarray(second.pixels), second.time)
        third = next(frame for frame in frames if frame.time > second.time + 0.5)
        add(Image.fromarray(third.pixels), third.time)
    times, pictures = read_clip(tmp_path / "out.mp4")
    assert (reader.live, second.number > first.number) == (True, True)
    assert [picture.mean() for picture in pictures] == pytest.approx([50, 200, 200], abs=3)
    assert times[2] - times[0] == pytest.approx(third.time - first.time, abs=0.01)
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert list(container.decode(audio=0))[-1].time == pytest.approx(times[2], abs=0.3)
