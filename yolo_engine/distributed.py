"""The processes that work together: one alone, or those that torchrun started. One alone never imports torch here."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from yolo_engine.devices import choose_device
from yolo_engine.errors import InputError, without_notices

if TYPE_CHECKING:
    from torch import Tensor

_TIMEOUT = timedelta(hours=2)  # the others wait while the leader validates. One that dies is noticed at once
_ROUND_SECONDS = 0.25  # of work between two transfers to the leader


@dataclass(frozen=True)
class Team:
    """This process's place among `size` of them. The leader, rank 0, receives all results and writes them."""

    device: Any = None  # for training a torch.device, and otherwise the name to give to `Detector`
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def loader_threads(self) -> int:
        """On a CPU, the threads that torch may use. For a GPU, this process's share of the machine's cores."""
        import torch

        if self.device.type == "cpu":
            return torch.get_num_threads()
        return min(max((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1), 16)

    def __str__(self) -> str:
        return f"{self.size} processes on {self.device.type}" if self.size > 1 else str(self.device)

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This process's part of `items`, which the processes take in turn."""
        return items[self.rank :: self.size]

    def mini_batches(self, batch: int, subdivisions: int) -> list[range]:
        """This process's share of a batch's images, as one range for each mini-batch.

        The batch is cut into `subdivisions` mini-batches, rounded up to a multiple of the number of processes.
        """
        count = -(-subdivisions // self.size) * self.size
        if count > batch:
            raise InputError(
                f"a batch of {batch} cannot be cut into {count} mini-batches for {self.size} processes; raise it"
            )
        return [range(batch * i // count, batch * (i + 1) // count) for i in self.share(range(count))]

    def one_voice(self) -> AbstractContextManager[None]:
        """Silence the notices of all but the leader, for work that every process repeats."""
        return nullcontext() if self.leads else without_notices()

    def add_up(self, values: Tensor) -> Tensor:
        """The sum over all processes, in place."""
        if self.size > 1:
            with _collectives() as collectives:
                collectives.all_reduce(values)
        return values

    def total(self, count: int) -> int:
        """The sum over all processes."""
        return sum(self._all_counts(count)) if self.size > 1 else int(count)

    def agree(self, texts: Iterable[str], files: Iterable[Path]) -> None:
        """Raise in every process unless all have the same `texts`, and `files` with the same contents."""
        if self.size == 1:
            return
        digest = hashlib.sha256(ascii(list(texts)).encode())
        for path in files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        if len(set(self._all_counts(int.from_bytes(digest.digest()[:7])))) > 1:
            raise InputError("the processes see different sources or models; give every machine the same files")

    def from_leader[T](self, job: Callable[[], T]) -> T:
        """Run `job` in the leader and give every process its result, or the message of the error that it raised.

        The result is plain values and tensors, so that nothing from the network is ever run as code.
        """
        if self.size == 1:
            return job()
        import torch

        sent = BytesIO()
        if self.leads:
            try:
                torch.save([job(), None], sent)
            except (InputError, OSError) as error:
                torch.save([None, str(error)], sent)
        message = self._padded(sent.getvalue(), self.total(sent.tell()))
        with _collectives() as collectives:
            collectives.broadcast(message, 0)
        result, problem = torch.load(BytesIO(message.cpu().numpy().data), weights_only=True)
        if problem is not None:
            raise InputError(problem)
        return result

    @contextmanager
    def collect(self, lines: Iterator[bytes]) -> Iterator[list[Iterator[bytes]]]:
        """In the leader, the `lines` of each process, to be read to their ends at any pace. In the others, none.

        The processes work in short rounds, each followed by a gather. Lines that the leader is not ready for wait in
        temporary files, so that memory does not grow.
        """
        lengths = [1] * self.size  # of what each process sent last, which is nothing once it has finished

        def next_round() -> None:
            own, end = bytearray(), time.monotonic() + _ROUND_SECONDS
            for line in lines:
                own += line
                if time.monotonic() > end:
                    break
            lengths[:] = self._all_counts(len(own))
            message = self._padded(own, max(*lengths, 1))
            parts = [message.clone() for _ in spools]
            with _collectives() as collectives:
                collectives.gather(message, parts or None)
            for spool, part, length in zip(spools, parts, lengths, strict=False):
                unread = spool.tell()
                spool.seek(0, os.SEEK_END)
                spool.write(part[:length].cpu().numpy().data)
                spool.seek(unread)

        def lines_of(rank: int) -> Iterator[bytes]:
            while lengths[rank]:
                spools[rank].truncate(spools[rank].seek(0))
                next_round()
                yield from iter(spools[rank].readline, b"")

        with ExitStack() as stack:
            spools = [stack.enter_context(TemporaryFile()) for _ in range(self.size if self.leads else 0)]
            next_round()
            yield [chain(iter(spool.readline, b""), lines_of(rank)) for rank, spool in enumerate(spools)]
            while any(lengths):
                next_round()

    def _all_counts(self, count: int) -> list[int]:
        import torch

        counts = torch.zeros(self.size, dtype=torch.int64)
        counts[self.rank] = count
        return self.add_up(self._placed(counts)).tolist()

    def _padded(self, data: bytes | bytearray, length: int) -> Tensor:
        import torch

        return self._placed(torch.frombuffer(bytearray(data.ljust(length)), dtype=torch.uint8))

    def _placed(self, values: Tensor) -> Tensor:
        from torch import distributed

        return values.to(self.device) if distributed.get_backend() == "nccl" else values


@contextmanager
def join_team(device: str | None, *, training: bool = False) -> Iterator[Team]:
    """Meet the other processes that torchrun's variables describe, if any. A machine's take its GPUs in turn."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ:  # some clusters set the first for any job
        yield Team(choose_device(device) if training else device)
        return
    from torch import distributed

    if training and str(device).startswith("cuda:"):
        raise InputError("under torchrun each process takes a GPU of its own; choose them by CUDA_VISIBLE_DEVICES")
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    own = choose_device(device, local_rank)
    if (nccl := training and own.type == "cuda") and own.index != local_rank:
        raise InputError(f"there is no GPU for process {local_rank}; start one process for each GPU")
    try:
        distributed.init_process_group("nccl" if nccl else "gloo", timeout=_TIMEOUT)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"WORLD_SIZE is set, but the other processes cannot be joined: {error}") from None
    try:
        yield Team(own if training else device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@contextmanager
def _collectives() -> Iterator[Any]:
    from torch import distributed

    try:
        yield distributed
    except RuntimeError as error:
        raise ConnectionError("another process has stopped; its own messages say why") from error
