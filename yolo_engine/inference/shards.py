"""Sharing inputs among the processes that torchrun started, and merging their results in order.

    with join_shards() as shard:
        detector = Detector(cfg, device=shard.device(device))
        for found in shard.stream(detector, paths):  # all results in the leader, none in the others
            ...

A process that is alone passes everything straight through, and never imports torch.
"""

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from yolo_engine.devices import choose_device
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.detections import Detections

if TYPE_CHECKING:
    from yolo_engine.inference.tiling import AnyDetector

T = TypeVar("T")
Outcome = Detections | InputError
"""What became of one image or frame."""


@dataclass(frozen=True)
class Shard:
    """This process's place among `size` of them. Rank 0, the leader, receives all results."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the processes of this machine

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def device(self, name: str | None) -> str | None:
        """The device to use where the user asked for `name`. A machine's processes take its GPUs in turn."""
        if self.size > 1:
            choose_device(name, self.local_rank)
        return name

    @contextmanager
    def one_voice(self) -> Iterator[None]:
        """Silence the notices of all but the leader, for work that every process repeats."""
        log = logging.getLogger("yolo_engine")
        earlier, log.disabled = log.disabled, log.disabled or not self.leads
        try:
            yield
        finally:
            log.disabled = earlier

    def stream(
        self,
        detector: AnyDetector,
        paths: Sequence[PathLike],
        *,
        on_error: Callable[[Any, InputError], object] | None = None,
        **options: Any,
    ) -> Iterator[Detections]:
        """In the leader, what `detector.stream` gives for `paths`, less `image`. Nothing in the others.

        Every process must call this with the same paths and run it to its end. Only the leader calls `on_error`.
        """

        def work(own: Sequence[PathLike]) -> Iterator[list[Outcome]]:
            return ([outcome] for outcome in outcomes(detector, own, **options))

        for path, outcome in self.merge(paths, work, detector.names):
            if isinstance(outcome, Detections):
                yield outcome
            elif on_error is None:
                raise outcome
            else:
                on_error(path, outcome)

    def merge(
        self, inputs: Sequence[T], work: Callable[[Sequence[T]], Iterable[Iterable[Outcome]]], names: tuple[str, ...]
    ) -> Generator[tuple[T, Outcome]]:
        """Run `work` on this process's share of `inputs`. In the leader, yield all outcomes in the inputs' order.

        `work` gives one iterable for each input: a single outcome for an image, many for a video. `names` are the
        model's classes. A result that another process made has `str` of the leader's input as its source.
        """
        groups = iter(work(inputs[self.rank :: self.size]))
        if self.size == 1:
            for item, group in zip(inputs, groups, strict=True):
                yield from ((item, outcome) for outcome in group)
            return
        from yolo_engine.inference import exchange

        exchange.agree([*names, *(os.path.basename(str(item)) for item in inputs)])  # noqa: PTH119
        if self.leads:
            for index, item in enumerate(inputs):
                owner = index % self.size
                group = exchange.receive(owner, str(item), names) if owner else next(groups)
                yield from ((item, outcome) for outcome in group)
            deque(groups, 0)  # lets `work` finish
        else:
            exchange.send(groups)
        exchange.wait_for_all()


def outcomes(detector: AnyDetector, paths: Iterable[PathLike], **options: Any) -> Iterator[Outcome]:
    """`detector.stream`, with the error of an unreadable image in the place of its result."""
    errors: list[InputError] = []
    for found in detector.stream(paths, on_error=lambda _, error: errors.append(error), **options):
        yield from errors
        errors.clear()
        yield found
    yield from errors


def is_alone() -> bool:
    """Whether no launcher started others beside this process. Some clusters set WORLD_SIZE for every job."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ


@contextmanager
def join_shards() -> Iterator[Shard]:
    """Meet the other processes that torchrun's environment variables describe, if there are any."""
    if is_alone():
        yield Shard()
        return
    from yolo_engine.inference import exchange

    with exchange.connected() as (rank, size):
        yield Shard(rank, size, int(os.environ.get("LOCAL_RANK", "0")))
