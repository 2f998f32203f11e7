"""The processes that train together: one alone, or those that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO
from typing import TypeVar

import torch
from torch import Tensor, distributed

from yolo_engine.devices import choose_device
from yolo_engine.errors import InputError
from yolo_engine.inference.exchange import connected
from yolo_engine.inference.shards import Shard, is_alone

T = TypeVar("T")
PATIENCE = timedelta(hours=2)  # the others wait while the leader validates


@dataclass(frozen=True)
class Team:
    """This process's place among `size` of them. The leader, rank 0, alone reads and writes the run's folder."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def loader_threads(self) -> int:
        """On a CPU, the threads that torch may use. For a GPU, this process's share of the machine's cores."""
        if self.device.type == "cpu":
            return torch.get_num_threads()
        return min(max((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1), 16)

    def __str__(self) -> str:
        return f"{self.size} processes on {self.device.type}" if self.size > 1 else str(self.device)

    def one_voice(self) -> AbstractContextManager[None]:
        """Silence the notices of all but the leader, for work that every process repeats."""
        return Shard(self.rank, self.size).one_voice()

    def total(self, count: int) -> int:
        """The sum over all processes."""
        return int(self.add_up(torch.tensor(int(count), device=self.device))) if self.size > 1 else int(count)

    def add_up(self, values: Tensor) -> Tensor:
        """The sum over all processes, in place."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def from_leader(self, job: Callable[[], T]) -> T:
        """Run `job` in the leader and give every process its result, or the message of the error that it raised.

        The result is plain values and tensors, so that nothing from the network is ever run as code.
        """
        if self.size == 1:
            return job()
        sent = BytesIO()
        if self.leads:
            try:
                torch.save([job(), None], sent)
            except (InputError, OSError) as error:
                torch.save([None, str(error)], sent)
        message = torch.empty(self.total(sent.tell()), dtype=torch.uint8, device=self.device)
        if self.leads:
            message.copy_(torch.frombuffer(sent.getbuffer(), dtype=torch.uint8))
        distributed.broadcast(message, 0)
        result, problem = torch.load(BytesIO(message.cpu().numpy().data), weights_only=True)
        if problem is not None:
            raise InputError(problem)
        return result

    def passes(self, batch: int, subdivisions: int) -> list[range]:
        """This process's share of a batch's images, as one range for each forward pass.

        The batch is cut into `subdivisions` passes, rounded up to a multiple of the number of processes.
        """
        count = -(-subdivisions // self.size) * self.size
        if count > batch:
            raise InputError(
                f"a batch of {batch} cannot be cut into {count} passes for {self.size} processes; raise it"
            )
        return [range(batch * i // count, batch * (i + 1) // count) for i in range(self.rank, count, self.size)]


@contextmanager
def assemble(device_name: str | None) -> Iterator[Team]:
    """Join torchrun's other processes, if there are any. Each takes the GPU of its local rank."""
    if is_alone():
        yield Team(choose_device(device_name))
        return
    if str(device_name).startswith("cuda:"):
        raise InputError("under torchrun each process takes a GPU of its own; choose them by CUDA_VISIBLE_DEVICES")
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    device = choose_device(device_name, local_rank)
    if device.type == "cuda" and device.index != local_rank:
        raise InputError(f"there is no GPU for process {local_rank}; start one process for each GPU")
    with connected("nccl" if device.type == "cuda" else "gloo", PATIENCE) as (rank, size):
        yield Team(device, rank, size)
