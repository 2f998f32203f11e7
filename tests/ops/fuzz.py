"""Odd arguments for the ops and their bindings: `python -m tests.ops.fuzz SECONDS [FIRST_SEED]`.

An op must refuse, or give what its reference gives. A binding must refuse or return, and a sanitizer is its judge.
"""

import dataclasses
import itertools
import math
import random
import sys
import time
import warnings
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests import emulation
from tests.ops.samples import HEADS, random_boxes, raw_input, spoil
from yolo_engine import ops
from yolo_engine.ops import arrays, backend, cuda, reference

DTYPES = ["f2", "f4", "f8", ">f4", ">f8", "g", "i1", "u1", "u2", "i4", "i8", "u8", "?", "c8", "U3", "O"]
NUMBERS = [0, 1, -1, 2.5, 1e-50, 1e-7, 1 - 1e-9, 1e300, 2**31, 2**64, math.nan, math.inf, np.float32(0.5), None, "1"]
SIZES = [(0, 4), (-3, 4), (4,), (4, 4, 4), (4.5, 4), (4.0, 4.0), (2**31, 1), (math.nan, 1), np.array([5, 3]), None]
HEAD_FIELDS = {
    "kind": ["detection", "region", "yolo", "gaussian", "other"],
    "classes": [0, -1, 1, 2**31],
    "anchors": [(), ((0, -1.0),), ((math.nan, math.inf),) * 3, ((1, 2),) * 32, ((1, 2),) * 33, ((1, 2, 3),)],
    "scale_x_y": [0, -1, math.nan, 1e30],
    "point": ["left_top", "other"],
    "side": [0, 1, -2],
    "num": [0, 32, 33],
    **{name: [False, True] for name in ("softmax", "new_coords", "sqrt")},
}


def misaligned(array):
    if array.dtype.kind == "O" or array.size == 0:
        return array
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = [
    lambda array: array.copy("F"),
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: np.stack([array] * 3, -1)[..., 1],
    lambda array: np.broadcast_to(array[:1], array.shape),
    misaligned,
]
SHAPES = [
    lambda array: array[1:],
    lambda array: array[:0],
    lambda array: array[..., 1:],
    lambda array: array[..., :0],
    lambda array: array[None],
    lambda array: array.ravel(),
    lambda array: np.zeros((), array.dtype),
]
TENSORS = [
    lambda tensor: tensor.bfloat16(),
    lambda tensor: torch.complex(tensor.float(), -tensor.float()).conj().imag,  # negated only in name
    lambda tensor: tensor.float().to_sparse(),
]


class Case:
    """Arguments drawn from one seed. Each is usually sound, so that most calls reach a kernel."""

    def __init__(self, seed):
        self.dice, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.tensors = self.dice.choice, False

    def chance(self, share):
        return self.dice.random() < share

    def number(self, *usual):
        return self.pick(NUMBERS if self.chance(0.04) else usual)

    def size(self):
        return self.pick(SIZES) if self.chance(0.04) else (self.dice.randint(1, 40), self.dice.randint(1, 40))

    def count(self):
        return self.pick([0, 1, 2, 15, 17, 33, 65, 193, 257, 520])

    def flags(self, *names):
        return {name: self.chance(0.5) for name in names}

    def array(self, array):
        if array.dtype.kind == "f" and self.chance(0.4):
            array = spoil(self.rng, array * self.pick([1, 1, 1e-22, 1e18]), self.pick([0.01, 0.3]))
        if self.chance(0.05 if array.dtype == np.uint8 else 0.25):
            array = array.astype(self.pick(DTYPES))
        if self.chance(0.4):
            array = self.pick(LAYOUTS)(array)
        if self.chance(0.04):
            array = self.pick(SHAPES)(array)
        if self.chance(0.03):
            return array.tolist()
        return self.tensor(array) if self.tensors and self.chance(0.9) else array

    def tensor(self, array):
        try:
            tensor = torch.from_numpy(array if array.flags.aligned else array.copy())
        except TypeError, ValueError:  # torch has no such type or strides
            return array
        return self.pick(TENSORS)(tensor) if self.chance(0.1) else tensor

    def head(self):
        head, field = self.pick(list(HEADS.values())), self.pick(list(HEAD_FIELDS))
        return dataclasses.replace(head, **{field: self.pick(HEAD_FIELDS[field])}) if self.chance(0.2) else head

    def raw(self, head, batch):
        fitting = head if 0 <= head.channels < 5000 else HEADS["yolo"]
        return self.array(raw_input(self.rng, fitting, batch, self.pick([1, 2, 5]), self.pick([1, 3, 17])))

    def image(self, channels):
        return self.array(self.rng.integers(0, 256, (*self.rng.integers(1, 20, 2), channels), np.uint8))

    def suppression(self):
        return {"diou_beta": self.number(None, 0.6, 2), "max_detections": self.number(None, None, 3)}

    def box_iou(self):
        batches = [self.pick([(), (), (1,), (2,), (3, 1), (0,)]) for _ in "ab"]
        return [self.array(random_boxes(self.rng, *batch, self.count() % 140)) for batch in batches], {}

    def batched_nms(self):
        count = self.count()
        classes = self.rng.integers(-1, 2, count) * self.pick([1, 2**62, 0.5])
        parts = random_boxes(self.rng, count), self.rng.normal(size=count).round(1).astype("f"), classes
        return [*map(self.array, parts), self.number(0.1, 0.45, 0.0)], self.suppression()

    def nms(self):
        (boxes, scores, _, threshold), options = self.batched_nms()
        return [boxes, scores, threshold], options

    def decode(self):
        heads, batch = [self.head() for _ in range(self.pick([0, *[1, 2] * 9]))], self.pick([0, 1, 1, 2, 4])
        sizes = None if self.chance(0.5) else [self.size() for _ in range(batch + self.chance(0.03))]
        options = self.flags("letterbox", "best_class", "best_in_cell") | {"conf": self.number(0.25, 0.6, 0.9)}
        return [[self.raw(head, batch) for head in heads], heads, self.size(), sizes], options

    def postprocess(self):
        arguments, options = self.decode()
        return arguments, options | self.suppression() | self.flags("agnostic", "clip") | {
            "iou": self.number(0.1, 0.45)
        }

    def preprocess(self):
        channels = self.pick([1, 2, 3, 3, 4, 1025])
        images = [self.image(channels) for _ in range(self.pick([0, *[1, 2] * 9]))]
        return [images, self.size()], self.flags("letterbox", "channels_last")

    def augment(self):
        channels = self.pick([1, 3, 3, 4])
        out = self.array(np.zeros((channels, *self.rng.integers(1, 20, 2)), np.float32))
        window = [self.number(-5, 0, 3.5, 30) for _ in range(self.pick([3, *[4] * 20]))]
        options = {name: self.number(1, 0.3) for name in ("hue", "saturation", "exposure")} | self.flags("flip")
        return [self.image(channels), window, out], options | {"fill": self.pick([None, [0.5] * channels, [0.5]])}

    def tamper(self, value):
        """What a binding's caller might get wrong."""
        if isinstance(value, list | tuple) and value and self.chance(0.9):
            place = self.dice.randrange(len(value))
            return type(value)([self.tamper(item) if i == place else item for i, item in enumerate(value)])
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fiu":
            return self.pick(SHAPES)(value) if self.chance(0.5) else self.array(value)
        if isinstance(value, bytes) and len(value) > 36:  # a packed head
            words = np.frombuffer(value, np.int32).copy()
            words[self.dice.randrange(9)] = self.pick([-1, 0, 1, 2, 3, 33, 2**15, 2**31 - 1, -(2**31)])
            return words.tobytes()[: self.pick([None] * 9 + [-1])]
        return self.pick([*NUMBERS, [], b""])


class Tampering:
    """A compiled module, of which one argument in each call is changed on the way in."""

    def __init__(self, module, case):
        self.module, self.case = module, case

    def __getattr__(self, name):
        def call(*arguments):
            arguments = list(arguments)
            # The CUDA module cannot tell a wrong address or size from a right one, but it does check its heads.
            place = self.case.dice.randrange(len(arguments)) if self.module.__name__.endswith("cpu") else 1
            if self.module.__name__.endswith("cpu") or name == "postprocess":
                arguments[place] = self.case.tamper(arguments[place])
            getattr(self.module, name)(*arguments)
            raise Returned

        return getattr(self.module, name) if name == "default_threads" else call


class Returned(Exception):
    pass


def unpadded(result):
    if not isinstance(result, ops.BoxBatch):
        return [arrays.to_numpy(result)]
    return [arrays.to_numpy(part) for index in range(len(result.counts)) for part in result.image(index)]


def try_once(seed, emulate):
    """Raise if the case of this seed shows a fault. Otherwise say what became of it."""
    case, before = Case(seed), backend.cpu_kernels()
    name = case.pick(reference.__all__)
    gpu, tampered = emulate and name != "augment", case.chance(0.25)
    case.tensors = gpu or case.chance(0.2)
    backend.select(case.pick(backend.available()[:-1]))
    with (
        warnings.catch_warnings(),
        emulation.emulated(case.pick([1, 3])) if gpu else nullcontext(),
        pytest.MonkeyPatch.context() as patch,
    ):
        warnings.simplefilter("ignore")
        arguments, options = getattr(case, name)()
        if tampered:
            patch.setattr(backend, "cpu", Tampering(backend.cpu, case))
            patch.setattr(cuda, "kernels", Tampering(cuda.kernels, case))
        try:
            found = getattr(ops, name)(*arguments, **options)
        except Returned:
            return "a binding returned"
        except (ValueError, TypeError) as refusal:
            return type(refusal).__name__
        except RuntimeError as refusal:
            if tampered and "Unable to cast" in str(refusal):  # pybind11's word for a wrong type
                return "TypeError"
            raise
        finally:
            patch.undo()
            backend.select(before)
        if name == "augment":  # its twin agrees only to within rounding, and only on sound values
            return "augmented"
        for ours, theirs in zip(
            unpadded(found), unpadded(getattr(reference, name)(*arguments, **options)), strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    return "equal"


if __name__ == "__main__":
    outcomes, start = Counter(), time.monotonic()
    for seed in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 0):
        if time.monotonic() - start > float(sys.argv[1]):
            break
        try:
            outcomes[try_once(seed, emulate=seed % 3 == 0)] += 1
        except Exception as fault:
            outcomes["faults"] += 1
            print(f"seed {seed}: {fault!r:.300}", flush=True)
    print(f"{outcomes.total()} cases in {time.process_time():.0f} CPU seconds: {dict(outcomes)}")
    sys.exit(outcomes["faults"] > 0)
