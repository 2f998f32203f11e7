import runpy

import numpy as np
import pytest
from PIL import Image

from tests.darknet import samples
from yolo_engine import Classifier, Detector, InputError
from yolo_engine.darknet import Architecture
from yolo_engine.explanation import explain
from yolo_engine.explanation.cells import Cell, describe_cell
from yolo_engine.inference.tiling import TiledDetector

TREE = "animal -1\nvehicle -1\ndog 0\ncat 0\ngolden retriever 2\nhound 2\n"
CONDITIONAL = np.array([0.9, 0.1, 0.7, 0.3, 0.6, 0.4])
ABSOLUTE = [0.9, 0.1, 0.63, 0.27, 0.378, 0.252]
IMAGE = np.zeros((32, 32, 3), np.uint8)
REGION = "[region] classes=6 num=1 anchors=1,1 tree=data/t.tree"


def write(folder, last, biases):
    """A network that gives `biases`, whatever the image."""
    (folder / "t.tree").write_text(TREE)
    layers = f"[avgpool] [conv] filters={len(biases)} activation=linear {last}"
    (folder / "t.cfg").write_text(samples.text(layers, 3, 32, 32))
    (folder / "t.weights").write_bytes(
        samples.header() + np.append(biases, [0] * 3 * len(biases)).astype("<f4").tobytes()
    )
    return folder / "t.cfg"


@pytest.fixture
def cfg(tmp_path):
    """One box that fills the image, with an objectness of 0.8."""
    return write(tmp_path, f"{REGION} map=gone.map", [0, 0, 0, 0, np.log(4), *np.log(CONDITIONAL)])


def scores(found):
    return pytest.approx(dict(zip(found.labels, found.scores.tolist(), strict=True)), abs=1e-6)


def test_the_class_is_the_last_above_a_half_and_objectness_only_gates(cfg):
    detector = Detector(cfg)
    assert scores(detector(IMAGE)) == {"dog": 0.63} and not len(detector(IMAGE, conf=0.7))
    assert scores(TiledDetector(detector, 16)(IMAGE)) == {"dog": 0.63}


@pytest.mark.parametrize(("hier", "name"), [(1, "animal"), (0.6, "animal"), (0.5, "dog"), (0.2, "golden retriever")])
def test_the_descent_multiplies_absolute_probabilities_and_scores_objectness(cfg, hier, name):
    assert scores(Detector(cfg, hier=hier)(IMAGE)) == {name: 0.8}  # the products are 0.9, 0.567 and 0.214


def test_a_map_scores_each_of_its_classes(cfg, tmp_path):
    (file := tmp_path / "t.map").write_text("5\n1\n3\n")
    found = Detector(cfg, class_map=file)(IMAGE, conf=0.1)
    assert scores(found) == {"cat": 0.8 * 0.27, "hound": 0.8 * 0.252} and found.class_ids.tolist() == [2, 0]
    assert Detector(cfg, class_map=file, names=["a", "b", "c"])(IMAGE, conf=0.1).labels == ["c", "a"]
    file.write_text("5\n6\n")
    with pytest.raises(InputError, match=r"t.map:2: .* from 0 to 5, not '6'"):
        Detector(cfg, class_map=file)


def test_command_lines(cfg, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("a.png")
    for name, text in {"t.data": "valid=list.txt\nmap=t.map\n", "list.txt": "a.png\n", "t.map": "3\n"}.items():
        (tmp_path / name).write_text(text)
    assert "golden retriever" in cli("detect", cfg, "a.png", "--hier", 0.2).out
    assert cli("detector", "test", "t.data", cfg, "t.weights", "a.png").out.endswith("dog: 63%\n")
    assert cli("detector", "test", "t.data", cfg, "t.weights", "a.png", "-hier", 0.6).out.endswith("animal: 80%\n")
    assert cli("detector", "valid", "t.data", cfg, "t.weights").status == 0
    (results,) = (tmp_path / "results").iterdir()
    assert results.name.endswith("cat.txt") and float(results.read_text().split()[1]) == pytest.approx(0.8 * 0.27)
    assert "no line 'tree=...'" in cli("detect", "yolov2-nano", "--hier", 0.5).err


@pytest.mark.parametrize("runtime", ["native", "torch"])
def test_a_classifier_ranks_absolute_probabilities(tmp_path, runtime):
    cfg = write(tmp_path, "[softmax] tree=t.tree temperature=2", [*2 * np.log(CONDITIONAL), 5, 5, 5, 9])
    (tmp_path / "t.tree").write_text(TREE + "car 1\nboat 1\nvan 1\nkitten 3\n")
    best = Classifier(cfg, device="cpu", runtime=runtime)(IMAGE, top=10)
    assert best.labels[:3] == ["animal", "dog", "golden retriever"]
    np.testing.assert_allclose(best.scores[best.class_ids.argsort()], [*ABSOLUTE, *[0.1 / 3] * 3, 0.27], rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREE.replace("dog 0", "dog 4"), r"t.tree:3: class 2 has the parent 4, so the tree has a cycle"),
        (TREE.replace("dog 0", "dog 2"), r"t.tree:3: .* cycle"),
        (TREE.replace("cat 0", "\ncat 6"), r"t.tree:5: the parent 6 is missing"),
        (TREE.replace("cat 0", "cat"), r"t.tree:4: expected a name and its parent's number"),
        (TREE + "boat 1", r"t.cfg:13: \[region\] has 6 classes, but .*t.tree lists 7"),
        ("\n", "lists no classes"),
    ],
)
def test_a_broken_tree_is_refused_with_its_line(cfg, text, message):
    cfg.with_suffix(".tree").write_text(text)
    with pytest.raises(InputError, match=message):
        Architecture.from_cfg(cfg)


def test_a_tree_saved_on_windows_is_the_same(cfg):
    clean = Architecture.from_cfg(cfg).tree
    cfg.with_suffix(".tree").write_text(TREE.replace(" 0", "\t0 ") + "\n", encoding="utf-8-sig", newline="\r\n")
    assert (tree := Architecture.from_cfg(cfg).tree) == clean and tree.names == clean.names


def test_a_box_whose_score_passes_is_said_to_fall_by_its_objectness(tmp_path):
    cfg = write(tmp_path, REGION, [0, 0, 0, 0, -np.log(4), *np.log(CONDITIONAL)])
    (box,) = describe_cell(explain(Detector(cfg), IMAGE, conf=0.5), Cell(0, 0, 0))
    assert box["steps"][-1].value == pytest.approx(0.63)
    assert box["fate"] == "its objectness is not above the threshold of 0.5"


def test_training_and_export_refuse_a_tree_by_name(cfg, cli):
    from yolo_engine.training.losses import head_loss

    with pytest.raises(InputError, match="training is not supported for class trees"):
        head_loss(Architecture.from_cfg(cfg).head_layers[0])
    assert "training is not supported for class trees" in cli("train", cfg, "unread").err
    pytest.importorskip("onnxruntime")
    assert "not supported for class trees" in cli("export", cfg, "--out", cfg.with_suffix(".onnx")).err


def test_darknets_recorded_boxes(shared, monkeypatch):
    folder = shared / "conformance"
    monkeypatch.syspath_prepend(folder)
    check = runpy.run_path(str(folder / "check.py"))["check_network"]
    assert check(folder / "tree/tree.json", folder / "tree/tree.cfg") is None
