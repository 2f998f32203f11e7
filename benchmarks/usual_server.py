"""The handler that users of FastAPI and OpenCV 4 write. `python -m benchmarks.usual_server CFG WEIGHTS SIDE STYLE`."""

import asyncio
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, UploadFile

from benchmarks.pipelines import opencv, pipeline

cfg, weights, side, style = sys.argv[1:]
app, own = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False}), threading.local()
# "one net" runs on all the cores, in the event loop. "a net a core" is the tuned form.
pool = ThreadPoolExecutor(cv2.getNumThreads())
if style == "a net a core":
    cv2.setNumThreads(1)


def answer(data):
    if not hasattr(own, "detect"):
        own.detect = pipeline(opencv(cfg, weights), (int(side), int(side)), 0.25, read=decoded)
    rows = zip(*(array.tolist() for array in own.detect(data)), strict=True)
    return {"detections": [{"box": box, "score": score, "class_id": class_id} for box, score, class_id in rows]}


def decoded(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


@app.post("/detect")
async def detect(file: UploadFile):
    data = await file.read()
    return answer(data) if style == "one net" else await asyncio.wrap_future(pool.submit(answer, data))


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
