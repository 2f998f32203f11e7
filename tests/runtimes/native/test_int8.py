import json
import random

import numpy as np
import pytest
import torch

from tests.darknet import samples
from tests.inference.networks import write
from tests.runtimes.native.cases import CHANNELS, any_plan, assert_close, conv, native_outputs
from yolo_engine import Detector, InputError, Network
from yolo_engine.ops import backend
from yolo_engine.runtimes.native.steps import Processor

BOUND = 1.0  # which the inputs exceed


def rounded(values, unit):
    return (values / unit).round().clamp(-127, 127) * unit


def test_it_gives_what_the_modules_give_on_rounded_inputs_and_kernels(instruction_set, tmp_path):
    if not Processor(*backend.cpu.processor()).int8:
        pytest.skip(f"{instruction_set} has no VNNI here")
    for seed in range(40):
        draw = random.Random(seed)
        case = conv(draw, draw.choice(CHANNELS[7:])), draw.choice(CHANNELS), draw.randint(1, 20), draw.randint(1, 20)
        try:
            architecture, weights = write(case, tmp_path)
        except InputError:
            continue
        image = np.round((2 * samples.image(architecture) - 0.5) * 127) / 127 + 0.3 / 127  # far from a tie
        network = Network(architecture, weights).eval().requires_grad_(False)
        kernel = network.layers[0].weight
        kernel.copy_(rounded(kernel, kernel.abs().amax((1, 2, 3), keepdim=True) / 127))
        expected = network(rounded(torch.from_numpy(image), BOUND / 127))
        with any_plan(seed):
            ours = native_outputs(architecture, weights, image, 1 + seed % 3, {0: BOUND})
        assert_close(ours, [output.numpy() for output in expected], case)


@pytest.mark.parametrize("bound", [1e-38, 1e300])
def test_a_layer_whose_scales_would_overflow_stays_in_float32(bound, tmp_path):
    architecture, weights = write(("[conv] filters=16 activation=linear", 16, 4, 4), tmp_path)
    image = samples.image(architecture)
    with any_plan(0):
        ours = native_outputs(architecture, weights, image, 1, {0: bound})
    assert_close(ours, native_outputs(architecture, weights, image, 1), bound)


@pytest.mark.parametrize(("ranges", "tolerance"), [(None, 1e-3), ("toy.int8.json", 0.05)])
def test_stored_weights_and_ranges_give_the_stored_scores(shared, ranges, tolerance):
    folder = shared / "stored/41825c3"
    with any_plan(0):
        detector = Detector(
            folder / "toy.cfg", folder / "run/best.weights", device="cpu", int8=ranges and folder / ranges
        )
    for line in map(json.loads, (folder / "found.jsonl").read_text().splitlines()):
        found = detector(folder / "shapes" / line["source"].split("/")[-1], conf=0.1)
        assert found.scores[0] == pytest.approx(line["detections"][0]["score"], abs=tolerance)
