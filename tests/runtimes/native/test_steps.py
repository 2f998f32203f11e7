import os

import pytest
import torch

from tests.darknet import samples
from tests.inference.networks import DETECTORS, LAYERS, write
from tests.runtimes.native.cases import KINDS, any_plan, assert_close, native_outputs, random_case
from yolo_engine import Network
from yolo_engine.runtimes.base import Unsupported

SEEDS = int(os.environ.get("YOLO_ENGINE_SEEDS", "12"))
LACKING = {
    *("implicit", "implicit alone", "average pool", "depth pool", "scale_wh", "deconvolution", "ramp", "lhtan", "plse"),
    *("stair", "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval"),
}


def check(case, folder, threads):
    architecture, weights = write(case, folder)
    image = 2 * samples.image(architecture) - 0.5
    with torch.inference_mode():
        expected = [output.numpy() for output in Network(architecture, weights).eval()(torch.from_numpy(image))]
    assert_close(native_outputs(architecture, weights, image, threads), expected, case)


@pytest.mark.parametrize("kind", KINDS)
def test_random_networks_give_what_the_modules_give(kind, instruction_set, tmp_path):
    for seed in range(SEEDS):
        with any_plan(f"{seed} {instruction_set}"):
            check(random_case(kind, seed), tmp_path, 1 + seed % 3)


def test_every_layer_is_computed_or_refused(instruction_set, tmp_path):
    refused = set()
    for name, case in (LAYERS | DETECTORS).items():
        try:
            check(case, tmp_path, 2)
        except Unsupported:
            refused.add(name)
    assert refused == LACKING
