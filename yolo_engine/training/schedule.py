"""What changes from step to step: the learning rate and the input size. Steps count from 1."""

import math
from collections.abc import Callable
from functools import lru_cache
from random import Random

from yolo_engine.darknet import Architecture, Section
from yolo_engine.data.augment import random_factor
from yolo_engine.errors import InputError
from yolo_engine.ops.types import Size

POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr")
STEPS_AT_ONE_SIZE = 10
FINAL_STEPS_AT_FULL_SIZE = 100


def rate_schedule(net: Section, max_batches: int) -> Callable[[int], float]:
    """The learning rate at each step, by the [net] section's burn-in and policy."""
    base = net.number("learning_rate", 0.001, low=0)
    burn_in, power = net.integer("burn_in", 0, low=0), net.number("power", 4, low=0)
    policy = _policy(net, base, max_batches, power)
    return lambda i: base * (i / burn_in) ** power if i < burn_in else policy(i)


def _policy(net: Section, base: float, max_batches: int, power: float) -> Callable[[int], float]:
    match net.choice("policy", POLICIES, "constant"):
        case "step":
            step, scale = net.integer("step", 1, low=1), net.number("scale", 1, low=0)
            return lambda i: base * scale ** (i // step)
        case "steps":
            steps, scales = net.integers("steps"), net.numbers("scales")
            if len(scales) < len(steps) or min(scales) < 0:
                raise net.error(f"has {len(steps)} steps, so it needs as many scales, none negative", "scales")
            return lambda i: base * math.prod(scales[: next((k for k, at in enumerate(steps) if at > i), len(steps))])
        case "exp":
            gamma = net.number("gamma", 1, low=0)
            return lambda i: base * gamma**i
        case "poly":
            return lambda i: base * max(1 - i / max_batches, 0) ** power
        case "sigmoid":
            step, gamma = net.integer("step", 1), net.number("gamma", 1)
            return lambda i: base * (1 - math.tanh(gamma * (i - step) / 2)) / 2  # the logistic, safe from overflow
        case "random":
            return lambda i: base * Random(f"rate {i}").random() ** power
        case "sgdr":
            floor = net.number("learning_rate_min", 1e-5, low=0)
            cycle, growth = net.integer("sgdr_cycle", max_batches, low=1), net.integer("sgdr_mult", 2, low=1)
            return lambda i: floor + (base - floor) * _restarting_cosine(i, cycle, growth)
    return lambda i: base


def _restarting_cosine(step: int, cycle: int, growth: int) -> float:
    while step > cycle:
        step, cycle = step - cycle, cycle * growth
    return (1 + math.cos(math.pi * step / cycle)) / 2


def size_schedule(architecture: Architecture, max_batches: int) -> Callable[[int, int], Size]:
    """The input size for a step and a seed: the cfg's, or AlexeyAB's draws if the last head sets `random`."""
    own, head = architecture.input_size, architecture.head_layers[-1]
    limit = 0 if head.head.flat else head.section.number("random", 0, low=0, high=8)
    if not limit:
        return lambda step, seed: own
    limit = 1.4 if limit == 1 else limit
    unit = architecture.net.integer("resize_step", 32, low=1)

    @lru_cache(maxsize=2)
    def draw(period: int, seed: int) -> Size:
        # The largest comes first, so that a size which does not fit in memory fails at once.
        full = period == 0 or period * STEPS_AT_ONE_SIZE > max_batches - FINAL_STEPS_AT_FULL_SIZE
        factor = limit if full else random_factor(limit, Random(f"size {seed} {period}"))
        width, height = (int(factor * side / unit + 1.5) * unit for side in own)
        if factor < 1 and (width > own[0] or height > own[1]):
            return own
        try:
            architecture.resized(width, height)
        except InputError:  # the network's stride is coarser than `resize_step`
            return own
        return width, height

    return lambda step, seed: draw((step - 1) // STEPS_AT_ONE_SIZE, seed)
