"""Small videos, and a loopback server that plays the part of a network camera."""

import base64
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import av
import numpy as np
from PIL import Image

PASSWORD = "s3cr@t"


def write_clip(path, pictures, times=None, codec="libx264", pix_fmt="yuv420p", prepare=None, sound=None, **options):
    """`times` are milliseconds; by default 25 frames a second. `sound` is a codec, a rate and mono samples."""
    with av.open(f"file:{path}", "w", container_options=options) as container:
        stream = container.add_stream(codec, rate=25)
        context = stream.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt, context.time_base = pix_fmt, Fraction(1, 1000 if times else 25)
        if prepare:
            prepare(stream)
        if sound:
            track = container.add_stream(sound[0], rate=sound[1], layout="mono")
            samples = av.AudioFrame.from_ndarray(sound[2].astype(np.float32)[None], "fltp", "mono")
            samples.sample_rate, samples.pts = sound[1], 0
            container.mux(track.encode(samples) + track.encode(None))
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts, frame.time_base = times[index] if times else index, context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_clip(path):
    """Times in seconds and pictures, as stored."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


def jpeg_part(picture):
    Image.fromarray(picture).save(file := BytesIO(), "JPEG", quality=95)
    return b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (file.tell(), file.getvalue())


@contextmanager
def serve(chunks, content_type="multipart/x-mixed-replace; boundary=frame"):
    """Yield a URL, password included, that answers with what the function `chunks` gives.

    A list is sent with its length, as a file is. The end of a generator is a dropped connection.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = (
                self.headers["Authorization"] == "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
            )
            self.send_response(200 if allowed else 401)
            self.send_header(*(("Content-Type", content_type) if allowed else ("WWW-Authenticate", 'Basic realm="x"')))
            body = chunks() if allowed else []
            if isinstance(body, list):
                self.send_header("Content-Length", sum(map(len, body)))
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in body:
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/live"
        finally:
            server.shutdown()
