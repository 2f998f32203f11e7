"""Contenders that take turns on a list of inputs, so that a change in the machine's speed reaches all alike."""

import statistics
import time


def take_turns(rounds=5, **contenders):
    """Median seconds an input. Each contender is a function and its list, and warms up before each turn."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (function, inputs) in contenders.items():
            time.sleep(0.05)  # for the last one's threads to stop spinning
            function(inputs[:2])
            start = time.perf_counter()
            function(inputs)
            times[name].append((time.perf_counter() - start) / len(inputs))
    return {name: statistics.median(values) for name, values in times.items()}


def calls(function):
    """A contender that takes one input at a time."""
    return lambda inputs: [function(each) for each in inputs]


def streamed(detector, conf):
    return lambda inputs: list(detector.stream(inputs, conf))
