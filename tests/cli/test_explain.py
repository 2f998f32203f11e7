import json
import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.inference import networks, toy
from yolo_engine import Detector
from yolo_engine.explanation import explain
from yolo_engine.explanation.cells import Cell, describe_cell
from yolo_engine.explanation.truths import match_labels
from yolo_engine.ops.reference.heads import read_grid
from yolo_engine.training.losses import TrueBoxes, head_loss

PHOTO = np.random.default_rng(0).integers(0, 256, (30, 70, 3), np.uint8)
each_head = pytest.mark.parametrize("name", networks.DETECTORS)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_model(tmp_path)
    Image.fromarray(toy.picture(1, 2, (0, 255, 0))).save("green.png")


def opened(name, folder, **options):
    architecture, weights = networks.write(networks.DETECTORS[name], folder)
    return Detector(architecture.path, weights, device="cpu", **options)


def test_the_json_of_a_grid_worked_on_paper(cli, tmp_path):
    result = json.loads(cli("explain", "toy.cfg", "green.png", "--json", "-").out)
    best = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    assert result["heads"] == [{"grid": [4, 4], "boxes": 16, "best_class": best, "above_threshold": 1, "kept": 1}]
    assert result["detections"] == json.loads(cli("detect", "toy.cfg", "green.png", "--json", "-").out)["detections"]
    assert result["above_threshold"] == 1 and not (tmp_path / "explanation.png").exists()


def test_a_cell_a_label_and_the_figure(cli, tmp_path):
    (tmp_path / "green.txt").write_text("1 0.375 0.625 0.5 0.5\n")
    status, out, _ = cli("explain", "toy.cfg", "green.png", "--cell", "1,2", "--label", "green.txt")
    assert status == 0 and "4 x 4 cells x 1 = 16 boxes, 1 above 0.25, 1 kept" in out
    assert re.search(r"p\(green\) +3.0000 +sigmoid\(t\) +0.9526", out) and "[4, 12, 20, 28] in pixels: kept" in out
    assert re.search(r"0 +green +0 +1,2 +0 +1.00", out) and re.search(r"\nobject +15.0000", out)  # 15 sure, empty cells
    with Image.open("explanation.png") as figure:
        assert (0, 214, 57) in {color for _, color in figure.convert("RGB").getcolors(1 << 24)}  # the label's green


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--cell", "4,0"], "columns 0 to 3"),
        (["--cell", "1"], "a column and a row"),
        (["--cell", "0,0", "--head", "1"], "no head 1"),
        (["--out", "green.png"], "green.png"),
        (["--label", "bad.txt"], "bad.txt:2"),
        (["--label", "gone.txt"], "gone.txt"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, words, message):
    (tmp_path / "bad.txt").write_text("0 0.5 0.5 0.2 0.2\n2 0.5 0.5 0.2 0.2\n")
    status, _, err = cli("explain", "toy.cfg", "green.png", "--json", "out.json", *words)
    assert status == 2 and message in err


@each_head
def test_the_stages_are_the_detectors_own(name, tmp_path):
    detector = opened(name, tmp_path, fit="letterbox")
    explanation, found = explain(detector, PHOTO, 0.05), detector(PHOTO, 0.05)
    assert len(found) and explanation.to_json()["detections"] == found.records()
    assert explanation.to_json()["above_threshold"] == len(detector(PHOTO, 0.05, iou=1))
    fates = [
        box["fate"]
        for head, stages in enumerate(explanation.heads)
        for column, row in np.ndindex(stages.layer.grid)
        for box in describe_cell(explanation, Cell(head, column, row))
    ]
    assert sum(stages.kept.sum() for stages in explanation.heads) == len(found) >= fates.count("kept") > 0


@each_head
def test_each_printed_formula_gives_its_value(name, tmp_path):
    for box in describe_cell(explain(opened(name, tmp_path), PHOTO), Cell(0, 1, 0)):
        values = {step.name: step.value for step in box["steps"]}
        values |= {"exp": np.exp, "sigmoid": lambda t: 1 / (1 + np.exp(-t))}
        for step in box["steps"][:-1]:
            if "softmax" not in step.formula:
                formula = step.formula.replace("^", "**").replace("2t", "2 * t")
                assert eval(formula, values | {"t": step.raw}) == pytest.approx(step.value, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in networks.DETECTORS if name != "gaussian"])  # whose point is a corner
def test_the_responsible_boxes_are_those_that_training_moves(name, tmp_path):
    (label := tmp_path / "one.txt").write_text("1 0.7 0.3 0.3 0.4\n")
    explanation = explain(opened(name, tmp_path), PHOTO)
    truths = match_labels(explanation, label)
    one = TrueBoxes(torch.tensor([0]), torch.tensor([1]), torch.tensor([[0.7, 0.3, 0.3, 0.4]]))
    moved = []
    for index, stages in enumerate(explanation.heads):
        raw, size = torch.tensor(stages.raw, requires_grad=True), explanation.detector.architecture.input_size
        parts = head_loss(stages.layer)(raw, one, size, 10**9)
        assert sum(truths.losses[index].values()) == pytest.approx(sum(parts.values()).item(), rel=1e-5)
        gradient = read_grid(torch.autograd.grad(parts["box"], raw)[0][0].numpy(), stages.layer.head, size).raw_box
        moved += [(index, column, row, box) for box, row, column in np.argwhere(gradient.any(-1)).tolist()]
    assert moved and [responsible[1:5] for responsible in truths.responsible] == moved


def test_an_untrained_runs_figure_can_be_read(cli, tmp_path):
    (run := tmp_path / "pets").mkdir()
    layers = "[conv] filters=35 activation=linear [region] classes=2 num=5 anchors=2,2,3,5,5,3,6,6,9,9"
    architecture, weights = networks.write((layers, 3, 16, 16), run)
    weights.write_bytes(weights.read_bytes()[: -architecture.payload_bytes] + bytes(architecture.payload_bytes))
    weights.rename(run / "best.weights")
    architecture.path.rename(run / "model.cfg")
    Image.new("RGB", (64, 64), "white").save("white.png")
    for out in ("figure.png", "figure.svg"):  # every box has an objectness of a half
        assert cli("explain", run, "white.png", "--out", out).status == 0
    with Image.open("figure.png") as figure:
        width, height = figure.size
        assert np.mean(figure.convert("L").crop((0.3 * width, 0.3 * height, 0.45 * width, 0.7 * height))) > 90
    text = (tmp_path / "figure.svg").read_text(encoding="utf-8")
    assert "pets: " in text and "class 0" in text


def test_info_gives_the_papers_tensor(cli):
    assert "7 x 7 x (2*5 + 20) = 7 x 7 x 30" in cli("info", "yolov1-paper").out
