"""How each convolution is computed: directly, or by Winograd's method with the tile that a cost model finds cheapest.

Costs are in cycles of a core that does two vector multiply-adds in each. The constants were fitted to the layer
times that `bench` prints.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from yolo_engine.runtimes.native.fusion import only_reader
from yolo_engine.runtimes.native.steps import (
    LINE,
    Buffer,
    Function,
    Kind,
    Plan,
    Processor,
    Step,
    Tensor,
    divide_up,
    round_up,
)

STORED_BYTES = 3 << 20
"""The most that one layer's transformed weights may take. Larger ones are transformed again in each run."""
BLOCK_BYTES = 400 << 10
"""Of transformed tiles, so that they stay in the L2 cache."""
PIXEL_BYTES = 96 << 10
"""Of a direct convolution's block of input."""
CHUNK = 32
MIXED_BLOCK = 52
MIXED_LEAST = 24
STORED_BLOCK = 12
LEVELS = 127
"""The greatest magnitude in int8."""


def choose_algorithms(plan: Plan, processor: Processor, ranges: Mapping[int, float]) -> None:
    """Set every convolution's layout, and give those that need one a step that pads or quantizes its input."""
    following, steps, absorbed = only_reader(plan), [], set()
    for step in plan.steps:
        if step in absorbed:
            continue
        if step.kind in (Kind.depthwise, Kind.dense):
            step.lanes = processor.lanes_for(step.target.channels)
            step.vectors = 1 if step.kind == Kind.depthwise else 4
        elif step.kind == Kind.gemm:
            pool = following.get(step)
            options = _options(step, pool if pool and _is_halving(pool) else None, processor, ranges.get(step.layer))
            _, chosen = min(options, key=lambda option: option[0])
            if chosen.pooled:
                absorbed.add(pool)
            if chosen.kind == Kind.gemm and (chosen.size > 1 or chosen.padding or chosen.int8):
                steps.append(_pad_input(chosen, ranges))
            step = chosen
        steps.append(step)
    plan.steps = steps
    _feed_padded_image(plan)


def _is_halving(pool: Step) -> bool:
    even = (pool.source.height, pool.source.width) == (2 * pool.target.height, 2 * pool.target.width)
    return pool.kind == Kind.maxpool and (pool.size, pool.stride, pool.padding) == (2, (2, 2), 0) and even


def _options(step: Step, pool: Step | None, processor: Processor, bound: float | None) -> Iterator[tuple[float, Step]]:
    channels, filters, pixels = step.source.channels, step.target.channels, step.target.height * step.target.width
    lanes = processor.lanes_for(filters)
    vectors = divide_up(filters, lanes)
    pooling = pixels * vectors * 2 if pool else 0
    panel = divide_up(vectors, divide_up(vectors, processor.registers // 8))
    depth = step.size**2 * channels
    heavy = channels * filters * step.size**2 > 4 * channels * pixels  # its weights outweigh its input
    block = pixels if heavy else round_up(max(PIXEL_BYTES // (4 * channels), 120), 120)
    direct = replace(step, lanes=lanes, vectors=panel, block=block, least_block=block if heavy else 24)
    padding = 2 * step.source.height * step.source.width * divide_up(channels, processor.lanes)
    yield pixels * vectors * depth / 2 / 0.9 + padding + pooling, direct
    if bound and processor.int8 and lanes == processor.lanes:
        yield pixels * vectors * (depth / 8 / 0.9 + 3) + padding + pooling, replace(direct, int8=True)
    if (step.size, step.dilation) != (3, 1) or step.stride not in ((1, 1), (2, 2)) or min(channels, filters) <= 8:
        return
    vectors, monotonic = round_up(vectors, 2), step.activation[0] == Function.leaky and step.other is None
    for tile in (4, 5, 6) if step.stride == (1, 1) else (4, 5):
        option = replace(step, kind=Kind.winograd, lanes=lanes, vectors=2, tile=tile)
        tiles, points = divide_up(step.target.height, tile) * divide_up(step.target.width, tile), option.points**2
        tile_bytes = 4 * points * (round_up(channels, LINE) + 2 * lanes)
        if 4 * option.weight_floats > STORED_BYTES:
            option.chunk, option.block, option.least_block = CHUNK, MIXED_BLOCK, MIXED_LEAST
            weights = 1.5 * divide_up(tiles, option.block)
        else:
            option.block, option.least_block = max(BLOCK_BYTES // tile_bytes, STORED_BLOCK), 10
            weights = 2
        if pool and monotonic and tile % 2 == 0:
            option.pooled, option.target = True, pool.target
        products = points * channels * vectors * (max(tiles, 4) / 2 / 0.9 + weights)
        transforms = points * tiles * 4 * (divide_up(channels, lanes) + vectors)
        yield products + transforms + (0 if option.pooled else pooling), option


def _pad_input(step: Step, ranges: Mapping[int, float]) -> Step:
    """Make `step` read a copy of its input that has a border and no gaps, and return the step that writes the copy."""
    source, target = step.source, step.target
    height, width = (
        max((outputs - 1) * stride + step.reach, inputs + step.padding)
        for outputs, inputs, stride in zip(target[2:4], source[2:4], step.stride, strict=True)
    )
    channels = divide_up(source.channels, 4) if step.int8 else source.channels
    padded = Tensor.of(Buffer(height, width, channels, channels))
    pad = Step(Kind.pad, step.layer, source, padded, padding=step.padding, int8=step.int8)
    if step.int8:
        pad.alpha = step.alpha = LEVELS / ranges[step.layer]
    step.source, step.padding = padded, 0
    return pad


def _feed_padded_image(plan: Plan) -> None:
    """Have the resize write inside the first convolution's border, which then stays zero from run to run."""
    first = plan.steps[0] if plan.steps else None
    alone = first and first.source == plan.input and plan.readers().get(plan.input.buffer) == [first]
    if first and alone and first.kind == Kind.pad and not first.int8:
        plan.input = first.target.cells(plan.input.height, plan.input.width, first.padding, first.padding)
        del plan.steps[0]
