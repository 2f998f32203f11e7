"""How each convolution is computed: directly, or by Winograd's method with the tile that a cost model finds cheapest.

Costs are in cycles of a core that does two vector multiply-adds in each. The constants were fitted to the layer
times that `bench` prints for the networks in benchmarks/models.py.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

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
CHUNK = 64
"""The input channels whose weights are transformed at a time."""
MIXED_BLOCK = 52
"""The most tiles that share one transform of the weights."""
LEVELS = 127
"""The greatest magnitude in int8."""
USABLE_RANGES = 1e-20, 1e20
"""Beyond these, the scales of int8 could leave what float32 holds, so the layer stays in float32."""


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
            quantizable = USABLE_RANGES[0] < ranges.get(step.layer, 0) < USABLE_RANGES[1]
            options = _options(step, pool if pool and _is_halving(pool) else None, processor, quantizable)
            _, chosen = min(options, key=lambda option: option[0])
            if chosen.pooled:
                absorbed.add(pool)
            if chosen.kind != Kind.winograd and (chosen.size > 1 or chosen.padding or chosen.int8):
                steps.append(_pad_input(chosen, ranges))
            step = chosen
        steps.append(step)
    plan.steps = steps
    _feed_padded_image(plan)


def _is_halving(pool: Step) -> bool:
    even = (pool.source.height, pool.source.width) == (2 * pool.target.height, 2 * pool.target.width)
    return pool.kind == Kind.maxpool and (pool.size, pool.stride, pool.padding) == (2, (2, 2), 0) and even


type Options = Iterator[tuple[float, Step]]


def _options(step: Step, pool: Step | None, processor: Processor, quantizable: bool) -> Options:
    """Each way to compute a convolution, with its cost. `pool` is a 2 x 2 max-pool that it may take in."""
    step = replace(step, lanes=processor.lanes_for(step.target.channels))
    # The greatest of four values may be taken before an activation that keeps their order.
    pooled = pool.target if pool and step.activation[0] == Function.leaky and step.other is None else None
    pooling = 2 * _vectors(step.target, processor) if pool else 0
    options = _direct(step, processor, quantizable)
    if (step.size, step.dilation) == (3, 1) and step.stride in ((1, 1), (2, 2)):
        options = chain(options, _stem(step, pooled, processor), _winograd(step, pooled, processor))
    return ((cost + (0 if option.pooled else pooling), option) for cost, option in options)


def _vectors(tensor: Tensor, processor: Processor) -> int:
    return tensor.height * tensor.width * divide_up(tensor.channels, processor.lanes)


def _direct(step: Step, processor: Processor, quantizable: bool) -> Options:
    channels, pixels = step.source.channels, step.target.height * step.target.width
    vectors, depth = divide_up(step.target.channels, step.lanes), step.size**2 * channels
    step = replace(step, vectors=divide_up(vectors, divide_up(vectors, processor.registers // 8)))  # even panels
    if depth * step.target.channels > 4 * channels * pixels:  # threads had better share out the weights than the input
        step.block = step.least_block = pixels
    else:  # 120 pixels are a whole number of every micro-kernel's
        step.block, step.least_block = round_up(max(PIXEL_BYTES // (4 * channels), 1), 120), 24
    inputs, outputs = _vectors(step.source, processor), _vectors(step.target, processor)
    yield outputs * depth / 1.8 + (3 * inputs if step.size > 1 else 0), step
    if quantizable and processor.int8 and step.lanes == processor.lanes:
        yield outputs * (depth / 7 + 2) + 6 * inputs + 15 * pixels + 5000, replace(step, int8=True)


def _stem(step: Step, pooled: Tensor | None, processor: Processor) -> Options:
    stem_pixels = processor.registers * 3 // 4
    if step.source.channels == 3 and step.other is None and step.target.width >= stem_pixels:
        step = replace(step, kind=Kind.stem)
        yield 0, replace(step, pooled=True, target=pooled) if pooled and step.stride == (1, 1) else step


def _winograd(step: Step, pooled: Tensor | None, processor: Processor) -> Options:
    channels, vectors = step.source.channels, round_up(divide_up(step.target.channels, processor.lanes), 2)
    if min(channels, step.target.channels) <= 8:
        return
    for tile in (4, 5, 6) if step.stride == (1, 1) else (4, 5):
        option = replace(step, kind=Kind.winograd, vectors=2, tile=tile)
        tiles, points = divide_up(step.target.height, tile) * divide_up(step.target.width, tile), option.points**2
        if 4 * option.weight_floats > STORED_BYTES:
            option.chunk, option.block, option.least_block = CHUNK, MIXED_BLOCK, 24
            weights = 1.5 * divide_up(tiles, option.block)
        else:
            tile_bytes = 4 * points * (round_up(channels, LINE) + 2 * processor.lanes)
            option.block, option.least_block, weights = max(BLOCK_BYTES // tile_bytes, 12), 10, 2
        if pooled and tile % 2 == 0:
            option.pooled, option.target = True, pooled
        products = channels * vectors * (max(tiles, 4) / 1.6 + weights)
        yield points * (products + 7 * tiles * (divide_up(channels, processor.lanes) + vectors)), option


def _pad_input(step: Step, ranges: Mapping[int, float]) -> Step:
    """Make `step` read a copy of its input that has a border and no gaps, and return the step that writes the copy."""
    source, target = step.source, step.target
    height, width = (
        max(((outputs << step.pooled) - 1) * stride + step.reach, inputs + step.padding)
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
