"""Reading a weights file into one array, in the layouts that the kernels want."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from yolo_engine.darknet import Architecture, Layout, read_weights
from yolo_engine.ops import backend
from yolo_engine.runtimes.native.algorithms import LEVELS
from yolo_engine.runtimes.native.cores import cores
from yolo_engine.runtimes.native.steps import LINE, Filters, Kind, Step, round_up


def aligned_zeros(count: int) -> np.ndarray:
    """Floats that start on a cache line. NumPy asks for huge pages where an array is large."""
    floats = np.zeros(count + LINE, np.float32)
    start = -floats.ctypes.data // 4 % LINE
    return floats[start : start + count]


def load_weights(steps: list[Step], architecture: Architecture, path: Path, layout: Layout) -> np.ndarray:
    """Give each step its offsets, and return the array that they index. The file is read a layer at a time."""
    weights, users = aligned_zeros(_assign_offsets(steps)), defaultdict(list)
    for step in steps:
        if step.table is not None:
            _store_table(step, step.table, weights)
        elif step.filters and step.owner is None:
            _store(step, step.filters({}), weights)
        elif step.filters:
            users[step.owner].append(step)
    in_place = {step.owner: step for step in steps if step.kind == Kind.dense}
    others = (layer.floats for layer in architecture.layers if layer.index not in in_place)
    scratch = np.empty(max(others, default=0), np.float32)

    def memory_for(index: int, name: str) -> np.ndarray:
        shape = architecture.layers[index].arrays[name]
        if name != "kernel":
            return np.empty(shape, np.float32)
        return (weights[in_place[index].weights :] if index in in_place else scratch)[: math.prod(shape)].reshape(shape)

    arrays = {}
    for index, name, array in read_weights(architecture, path, layout, memory_for):
        arrays[name] = array
        if len(arrays) == len(architecture.layers[index].arrays):
            for step in users[index]:
                assert step.filters
                _store(step, step.filters(arrays), weights)
            arrays = {}
    return weights


def _assign_offsets(steps: list[Step]) -> int:
    """In the order of use, so that a kernel that fetches past its own weights fetches the next one's."""
    end = 0
    for step in steps:
        if step.filters or step.table is not None:
            outputs = math.prod(step.target[1:4]) if step.kind == Kind.dense else step.lanes and step.padded_filters
            step.bias = end
            step.scale = step.bias + round_up(outputs, LINE)
            step.weights = step.scale + round_up(outputs * (2 if step.int8 else step.kind == Kind.dense), LINE)
            end = step.weights + round_up(step.weight_floats, LINE)
    return end


def _store(step: Step, filters: Filters, weights: np.ndarray) -> None:
    def put(offset: int, values: np.ndarray) -> None:
        weights[offset : offset + values.size] = values.ravel()

    if step.kind == Kind.dense:  # its kernel is in place, and [local] stores a bias for each filter and position
        put(step.scale, filters.gain.reshape(step.target.channels, -1).T)
        put(step.bias, filters.bias.reshape(step.target.channels, -1).T)
        return
    put(step.bias, filters.bias)
    kernel, gain = filters.kernel, filters.gain
    if step.int8:
        kernel, scales = _quantize(step, filters)
        put(step.scale, scales)
    backend.cpu.pack(step.packed({}), kernel.ravel(), None if step.int8 else gain, weights, cores())


def _quantize(step: Step, filters: Filters) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, with four channels' bytes in the place of each float, and each panel's scales and first sums.

    Inputs are stored with 128 added, so each filter's sum starts at -128 times the sum of its weights.
    """
    count, channels = filters.kernel.shape[:2]
    values = filters.kernel.reshape(count, channels, -1)
    unit = np.maximum(np.maximum(values.max((1, 2)), -values.min((1, 2))), 1e-20) / LEVELS
    levels = np.zeros((count, 4 * step.source.channels, step.size**2), np.int8)
    levels[:, :channels] = np.rint(values / unit[:, None, None])
    kernel = np.ascontiguousarray(levels.reshape(count, -1, 4, step.size**2).swapaxes(2, 3))
    scales = np.zeros((2, step.padded_filters), np.float32)
    scales[0, :count] = unit * filters.gain / step.alpha
    scales.view(np.int32)[1, :count] = -128 * levels.sum((1, 2), np.int32)
    return kernel.view(np.float32), scales.reshape(2, -1, step.lanes * step.vectors).swapaxes(0, 1)


def _store_table(step: Step, table: np.ndarray, weights: np.ndarray) -> None:
    """From each input's number in Darknet's order to its distance in memory."""
    _, row_stride, pixel_stride = step.source.layout()
    channel, row, column = np.unravel_index(table.clip(0), step.source[1:4])
    places = np.where(table < 0, -1, row * row_stride + column * pixel_stride + channel)
    weights[step.weights : step.weights + table.size].view(np.int32)[:] = places
