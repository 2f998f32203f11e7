"""The stages in which threads run a plan's steps, and where each buffer lies."""

from bisect import insort
from itertools import pairwise
from typing import NamedTuple

from yolo_engine.runtimes.native.fusion import only_reader
from yolo_engine.runtimes.native.steps import LINE, Buffer, Kind, Place, Plan, Step, round_up

LONGEST_CHAIN = 16  # kLongestChain in csrc/cpu/net/program.h
CHAIN_WEIGHTS = 64 << 10
"""The most floats of weights in a chain, which reads them again for each band of rows."""
RING_FLOATS = 48 << 10
"""What the rows between a chain's steps may take together."""
BARRIER_CYCLES = 4000
"""What it costs to end a stage: the threads wait, and then fetch rows from each other's caches."""


class Stage(NamedTuple):
    first: int
    length: int
    band: int  # the output rows that a chain computes at a time; 0 for one step that is cut into tasks


class Schedule(NamedTuple):
    stages: list[Stage]
    places: dict[Buffer, Place]
    arena_floats: int


def schedule(plan: Plan, threads: int, lanes: int) -> Schedule:
    private, chains = only_reader(plan), list[list[Step]]()
    for step in plan.steps:
        if chains and _joins(chains[-1], step, chains[-1][-1] in private, threads, lanes):
            chains[-1].append(step)
        else:
            chains.append([step])
    stages, places, first = [], dict[Buffer, Place](), 0
    for chain in chains:
        alone = len(chain) == 1 and chain[0].kind in (Kind.gemm, Kind.winograd, Kind.dense)
        band = 0 if alone else _place_rings(chain, private, places)
        stages.append(Stage(first, len(chain), band))
        first += len(chain)
    return Schedule(stages, places, _place_buffers(plan, chains, places))


def _joins(chain: list[Step], step: Step, private: bool, threads: int, lanes: int) -> bool:
    """Whether `step` can follow the chain row by row, and gains by it."""
    last = chain[-1]
    if step.source != last.target or not last.target.whole or len(chain) == LONGEST_CHAIN:
        return False
    if step.kind in (Kind.stem, Kind.winograd, Kind.dense, Kind.gather) or last.kind in (Kind.winograd, Kind.dense):
        return False
    if step.repeat > 1 or (step.kind == Kind.gemm and (step.size, step.stride) != (1, (1, 1))):
        return False
    # Where others read the output too, it is in the arena, and only one thread may write each of its rows.
    # So only a mean may follow it, and after that only steps of one row, which no two threads share.
    if not private and step.kind != Kind.mean:
        return False
    if any(each.kind == Kind.mean for each in chain) and max(step.source.height, step.target.height) > 1:
        return False
    if sum(each.weight_floats for each in (*chain, step)) > CHAIN_WEIGHTS:
        return False
    # Neighbouring threads both compute the rows under a window that spans their border.
    rows, repeated = max(step.reach - step.stride[0], 0), 0.0
    for each in reversed(chain):
        repeated += rows * each.target.width * (each.weight_floats + 4 * each.target.channels) / lanes / 2
        rows *= each.stride[0]
    floats = last.target.height * last.target.width * last.target.buffer.stride
    saved = BARRIER_CYCLES + (floats / LINE * 4 / threads if floats > 2 * RING_FLOATS * threads else 0)
    return repeated * (0 if threads == 1 else 1 if threads > 2 else 0.5) < saved


def _place_rings(chain: list[Step], private: dict[Step, Step], places: dict[Buffer, Place]) -> int:
    """Choose the tallest band whose rows fit the cache, and give the chain's own buffers their places."""

    def rings(rows: int) -> tuple[dict[Buffer, Place], int]:
        found, end = {}, 0
        for step, reader in reversed(list(pairwise(chain))):
            buffer = step.target.buffer
            rows = min((rows - 1) * reader.stride[0] + reader.reach, buffer.height)
            if step in private:
                found[buffer] = Place(end, rows)
                end += round_up(rows * buffer.width * buffer.stride, LINE)
        return found, end

    band = next((band for band in (32, 16, 12, 8, 6, 4) if rings(band)[1] <= RING_FLOATS), 2)
    places |= rings(band)[0]
    return band


def _place_buffers(plan: Plan, chains: list[list[Step]], places: dict[Buffer, Place]) -> int:
    """Give each buffer the lowest room that is free from its first stage to its last. Returns the arena's size."""
    last_use: dict[Buffer, int] = {plan.input.buffer.root: len(chains)}
    first_use: dict[Buffer, int] = {plan.input.buffer.root: -1}
    for index, chain in enumerate(chains):
        for buffer in (tensor.buffer.root for step in chain for tensor in (*step.inputs, step.target)):
            first_use.setdefault(buffer, index)
            last_use[buffer] = max(index, last_use.get(buffer, 0))
    last_use |= {tensor.buffer.root: len(chains) for tensor in plan.outputs}
    taken: list[tuple[int, int, int]] = []  # start, end and last stage
    size = 0
    for buffer, stage in first_use.items():
        if buffer not in places:
            taken = [room for room in taken if room[2] >= stage]
            # A kernel may load a whole vector at a buffer's last channel.
            floats, start = round_up(buffer.height * buffer.width * buffer.stride, LINE) + LINE, 0
            for begin, end, _ in taken:
                if start + floats <= begin:
                    break
                start = end
            insort(taken, (start, start + floats, last_use[buffer]))
            places[buffer], size = Place(start), max(size, start + floats)
    return size
