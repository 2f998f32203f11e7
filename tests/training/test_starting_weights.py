import pytest
import torch

from yolo_engine import Network
from yolo_engine.training.recipe import Recipe
from yolo_engine.training.starting_weights import load_start


@pytest.mark.parametrize("name", ["yolov1-tiny", "yolov1-nano"])
def test_a_new_yolov1_head_starts_with_middling_boxes_and_no_confidence(name):
    network = Network.from_cfg(f"{name}.cfg")
    load_start(network, None, Recipe.read(network.architecture))
    assert network.training
    with torch.no_grad():
        rest, boxes = network.eval()(torch.zeros(1, 3, 448, 448))[0].flatten().split([49 * 22, 49 * 8])
    assert not rest.any()
    torch.testing.assert_close(boxes, torch.tensor([0.5, 0.5, 0.45, 0.45, 0.5, 0.5, 0.65, 0.65]).repeat(49))
