"""Taking requests in, or turning them away at once. The counts belong to the event loop's thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from yolo_engine.errors import InputError
from yolo_engine.serving.limits import Limits
from yolo_engine.serving.workers import Workers


class Intake:
    """A body that is still arriving counts by its bytes alone, so a slow client keeps nobody out of the queue."""

    def __init__(self, workers: Workers, limits: Limits) -> None:
        self._workers, self._limits = workers, limits
        self._threads = ThreadPoolExecutor(workers.count, "yolo_engine-serve")
        self.queued = self._held_bytes = 0

    async def answer(self, request: Request, options: dict[str, Any]) -> bytes:
        content_type = request.headers.get("content-type", "")
        chunks: list[bytes] = []
        try:
            await self._receive(request, chunks)
            chunks[:] = [b"".join(chunks)]
            return await self._run(chunks[0], content_type, options)
        finally:
            self._held_bytes -= sum(map(len, chunks))
            chunks.clear()

    async def _receive(self, request: Request, chunks: list[bytes]) -> None:
        stated, size = int(request.headers.get("content-length", 0)), 0
        self._check_room(stated, stated)
        try:
            async with asyncio.timeout(self._limits.upload_seconds):
                async for chunk in request.stream():
                    self._check_room(size := size + len(chunk), len(chunk))
                    self._held_bytes += len(chunk)
                    chunks += [chunk] if chunk else []
        except TimeoutError, ClientDisconnect:
            message = f"the body did not arrive within {self._limits.upload_seconds:g} seconds"
            raise HTTPException(408, message, {"Connection": "close"}) from None

    def _check_room(self, size: int, more: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(
                413,
                f"the body is over the limit of {self._limits.body_bytes / 1e6:g} MB; "
                "shrink the image, or start the server with a higher --max-megabytes",
            )
        if self.queued >= self._limits.queue or self._held_bytes + more > self._limits.held_bytes:
            raise HTTPException(503, "the server is busy; try again shortly", {"Retry-After": "1"})

    async def _run(self, body: bytes, content_type: str, options: dict[str, Any]) -> bytes:
        if self.queued:
            self._workers.expect_crowd()
        self.queued += 1
        try:
            answer = await asyncio.wrap_future(self._threads.submit(self._work, body, content_type, options))
        finally:
            self.queued -= 1
        if isinstance(answer, str):
            raise InputError(answer)
        return answer

    def _work(self, body: bytes, content_type: str, options: dict[str, Any]) -> bytes | str:
        """In a worker's thread. A future and its exception would form a cycle, which keeps the image in memory."""
        try:
            return self._workers.answer(body, content_type, options)
        except InputError as error:
            return str(error)
