"""Running the routes until a signal comes."""

import socket

import uvicorn
from fastapi import FastAPI

from yolo_engine.serving.limits import Limits

_CONNECTIONS = 1000  # each may buffer a few hundred kB before a route sees it


def create_server(app: FastAPI, limits: Limits) -> uvicorn.Server:
    """Once told to stop, it finishes what it has accepted. It logs no requests, as a URL may hold a secret."""
    config = uvicorn.Config(
        app, loop="uvloop", http="httptools", ws="none", lifespan="off", log_config=None, access_log=False,
        proxy_headers=False, server_header=False, limit_concurrency=_CONNECTIONS + limits.queue,
    )  # fmt: skip
    return uvicorn.Server(config)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
