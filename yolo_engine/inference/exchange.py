"""Sending results to rank 0 over torch.distributed. They travel as typed MessagePack, never as pickles."""

import hashlib
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta

import msgspec
import numpy as np
import torch
from torch import distributed

from yolo_engine.errors import InputError
from yolo_engine.inference.detections import Detections

_PATIENCE = timedelta(days=7)  # one video may take hours. A process that dies is noticed at once, by its socket
_PARTING_SECONDS = 10


class _Found(msgspec.Struct, array_like=True):
    boxes: bytes
    scores: bytes
    class_ids: bytes
    width: int
    height: int
    frame: int
    time: float | None


_Message = _Found | bytes | None  # a result, an error's text, or the end of one input's outcomes


@contextmanager
def connected(backend: str = "gloo", patience: timedelta = _PATIENCE) -> Iterator[tuple[int, int]]:
    """Join the process group, and yield this process's rank and the group's size."""
    try:
        distributed.init_process_group(backend, timeout=patience)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"WORLD_SIZE is set, but the other processes cannot be joined: {error}") from None
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        time.sleep(0.2)  # torch 2.6 deadlocks here if one of its threads is still waiting for the GIL
        distributed.destroy_process_group()


def agree(words: Sequence[str]) -> None:
    """Raise in every process unless all were given the same `words`."""
    own = torch.tensor(list(hashlib.sha256(ascii(words).encode()).digest()))
    digests = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    with _contact():
        distributed.all_gather(digests, own)
    if not all(digest.equal(own) for digest in digests):
        raise InputError("the processes see different inputs or class names; give every machine the same files")


def wait_for_all() -> None:
    with _contact():
        distributed.all_reduce(torch.zeros(1))


def send(groups: Iterable[Iterable[Detections | InputError]]) -> None:
    """Send each input's outcomes to rank 0. Those that it is not ready for wait on disk, so the work never stalls."""
    spool, sent = _Spool(), Future[None]()

    def forward() -> None:
        try:
            with _contact():
                while message := spool.take():
                    distributed.send(torch.tensor([len(message)]), 0)
                    distributed.send(torch.frombuffer(bytearray(message), dtype=torch.uint8), 0)
            sent.set_result(None)
        except Exception as error:
            sent.set_exception(error)

    sender = threading.Thread(target=forward, daemon=True)  # a daemon, so that a process that fails can exit
    sender.start()
    try:
        for group in groups:
            for outcome in group:
                spool.put(msgspec.msgpack.encode(_pack(outcome)))
                if sent.done():
                    sent.result()
            spool.put(msgspec.msgpack.encode(None))
    except KeyboardInterrupt:
        # Rank 0 is stopping too, which ends the thread's wait. If that came as Python exits, the process would abort.
        spool.put(b"")
        sender.join(_PARTING_SECONDS)
        raise
    spool.put(b"")
    sent.result()
    spool.file.close()


def receive(rank: int, source: str, names: tuple[str, ...]) -> Iterator[Detections | InputError]:
    """The outcomes of the next input of `rank`."""
    length = torch.zeros(1, dtype=torch.int64)
    while True:
        with _contact():
            distributed.recv(length, rank)
            payload = torch.empty(int(length), dtype=torch.uint8)
            distributed.recv(payload, rank)
        message = msgspec.msgpack.decode(payload.numpy().data, type=_Message)
        if message is None:
            return
        yield _unpack(message, source, names)


def _pack(outcome: Detections | InputError) -> _Found | bytes:
    if isinstance(outcome, InputError):
        return str(outcome).encode(errors="surrogatepass")
    boxes, scores = (array.astype("<f4").tobytes() for array in (outcome.boxes, outcome.scores))
    class_ids = outcome.class_ids.astype("<i8").tobytes()
    return _Found(boxes, scores, class_ids, outcome.width, outcome.height, outcome.frame, outcome.time)


def _unpack(message: _Found | bytes, source: str, names: tuple[str, ...]) -> Detections | InputError:
    if isinstance(message, bytes):
        return InputError(message.decode(errors="surrogatepass"))
    boxes, scores = (np.frombuffer(data, "<f4").astype(np.float32) for data in (message.boxes, message.scores))
    class_ids = np.frombuffer(message.class_ids, "<i8").astype(np.int64)
    size = message.width, message.height
    return Detections(boxes.reshape(-1, 4), scores, class_ids, names, *size, source, None, message.frame, message.time)


class _Spool:
    """A queue of byte strings in a temporary file."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._read = self._written = 0
        self._changed = threading.Condition()

    def put(self, message: bytes) -> None:
        with self._changed:
            if self._read == self._written:
                self._read = self._written = 0
            self.file.seek(self._written)
            self._written += self.file.write(len(message).to_bytes(8, "little") + message)
            self._changed.notify()

    def take(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._read < self._written)
            self.file.seek(self._read)
            message = self.file.read(int.from_bytes(self.file.read(8), "little"))
            self._read = self.file.tell()
            return message


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError("another process has stopped; its own messages say why") from error
