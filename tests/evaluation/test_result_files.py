import json
from pathlib import Path

import numpy as np
import pytest

from tests.data import samples
from tests.data.samples import FORMS, write
from yolo_engine import InputError
from yolo_engine.data import load_dataset
from yolo_engine.evaluation import score
from yolo_engine.evaluation.category_ids import category_ids
from yolo_engine.evaluation.result_readers import read_detections
from yolo_engine.evaluation.result_writers import comp4_paths, write_coco, write_comp4


def line(source, *detections, size=(40, 20)):
    rows = [dict(zip(("box", "score", "class_id", "name"), row, strict=True)) for row in detections]
    return json.dumps({"source": source, "frame": 0, "width": size[0], "height": size[1], "detections": rows}) + "\n"


# The model numbers its classes the other way round, and saw b at twice the size.
LINES = (
    line("C:\\else\\a.jpg", ([4, 2, 20, 10], 0.9, 1, "cat"), ([0, 0, 5, 5], 0.8, 0, "dog"))
    + line("b.jpg", ([0, 0, 20, 10], 0.7, 0, "dog"), size=(80, 40))
    + line("c.jpg")
)


@pytest.mark.parametrize("form", FORMS)
def test_every_result_format_scores_alike_on_every_form(form, tmp_path):
    dataset = load_dataset(form(tmp_path / "set"))
    predictions = read_detections(write(tmp_path / "found.jsonl", LINES), dataset)
    write_coco(tmp_path / "coco.json", predictions, dataset)
    write_comp4(tmp_path / "voc", predictions, dataset)
    assert (tmp_path / "voc" / "comp4_det_test_cat.txt").read_text() == "a 0.9 5.0 3.0 20.0 10.0\n"
    for name in ("found.jsonl", "coco.json", "voc"):
        assert score(read_detections(tmp_path / name, dataset), dataset, "voc").per_class == {"cat": 1, "dog": 0.25}


def test_exported_results_score_the_same_in_pycocotools(tmp_path):
    dataset = load_dataset(samples.coco_file(tmp_path))
    predictions = read_detections(write(tmp_path / "found.jsonl", LINES), dataset)
    write_coco(tmp_path / "coco.json", predictions, dataset)
    ground = pytest.importorskip("pycocotools.coco").COCO(dataset.source)
    ground.dataset["info"] = {}
    run = pytest.importorskip("pycocotools.cocoeval").COCOeval(ground, ground.loadRes(f"{tmp_path}/coco.json"), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    assert score(predictions, dataset).map == pytest.approx(run.stats[0])


def test_images_of_one_name_are_told_apart_by_folder(tmp_path):
    for folder in ("day", "night"):
        samples.yolo_images(tmp_path / "set" / folder)
    dataset = load_dataset(tmp_path / "set")
    file = write(tmp_path / "found.jsonl", line("x/night/a.jpg", ([4, 2, 20, 10], 0.9, 0, "0")))
    predictions = read_detections(file, dataset)
    write_comp4(tmp_path / "voc", predictions, dataset)
    assert predictions.image_ids.tolist() == read_detections(tmp_path / "voc", dataset).image_ids.tolist() == [3]
    with pytest.raises(InputError, match="more than one"):
        read_detections(write(file, line("a.jpg")), dataset)


def test_other_images_are_left_out_with_a_notice(tmp_path, caplog):
    dataset = load_dataset(samples.voc_folder(tmp_path))
    file = write(tmp_path / "comp4_1f-2e_det_val_cat.txt", "a .9 5 3 20 10\nz .95 1 1 9 9")
    assert score(read_detections(file, dataset), dataset).per_class["cat"] == 1
    assert "such as z" in caplog.text


@pytest.mark.parametrize("name", ["none.json", "comp4_det_test_cat.txt", "none.jsonl"])
def test_no_detections_score_zero(name, tmp_path):
    dataset = load_dataset(samples.coco_file(tmp_path))
    text = {".json": "[]", ".txt": "", ".jsonl": line("a.jpg")}[Path(name).suffix]
    assert score(read_detections(write(tmp_path / name, text), dataset), dataset).map == 0


def result(category):
    return json.dumps([{"image_id": "a", "category_id": category, "bbox": [0, 0, 1, 1], "score": 1}])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.jsonl", LINES + '{"source": "d.jpg"', "x.jsonl:4: expected a line"),
        ("x.jsonl", LINES + line("c.jpg"), "x.jsonl:4: a second line"),
        ("x.jsonl", line("z.jpg"), "is --split right"),
        ("x.jsonl", line("a.jpg", ([0, 0, 1, 1], 1, 7, "7")), "class 7 has no name"),
        ("x.jsonl", "", "empty"),
        ("x.jsonl", LINES.replace('"dog"', '"cat"', 1), "class 0 is both 'cat' and 'dog'"),
        ("x.jsonl", LINES.replace('"cat"', "null"), "class 1 has no name"),
        ("x.json", '[{"image_id": 1}]', "expected COCO results"),
        ("x.json", result(18), "category_id 18"),
        ("comp4_det_test_cat.txt", "a .9 1 1 2 2\na 0,9 1 1 2 2", "cat.txt:2: expected"),
        ("comp4_det_test_yak.txt", "a .9 1 1 2 2", "no detected class"),
    ],
)
def test_a_faulty_file_is_refused(name, text, message, tmp_path):
    dataset = load_dataset(samples.voc_folder(tmp_path))
    with pytest.raises(InputError, match=message):
        read_detections(write(tmp_path / name, text), dataset)


def test_class_names_cannot_lead_out_of_the_folder():
    assert comp4_paths("out", ["../a b"]) == [Path("out/comp4_det_test_..%2Fa b.txt")]


def test_cocos_80_classes_get_their_official_ids(tmp_path):
    names = ["person", *(f"class {number}" for number in range(78)), "toothbrush"]
    write(samples.yolo_folder(tmp_path) / "classes.txt", "\n".join(names))
    assert np.take(category_ids(load_dataset(tmp_path), 80), [0, 11, 79]).tolist() == [1, 13, 90]


def test_detections_on_a_turned_image_are_refused(tmp_path, caplog):
    dataset = load_dataset(samples.voc_folder(tmp_path))
    read_detections(write(tmp_path / "found.jsonl", LINES), dataset)
    assert not caplog.text
    with pytest.raises(InputError, match="another shape"):
        read_detections(write(tmp_path / "found.jsonl", line("a.jpg", size=(20, 40))), dataset)


@pytest.mark.parametrize("name", ["found.jsonl", "coco.json", "comp4_det_test_dog.txt"])
def test_results_as_editors_save_them(name, tmp_path):
    dataset = load_dataset(samples.voc_folder(tmp_path))
    predictions = read_detections(write(tmp_path / "found.jsonl", LINES), dataset)
    write_coco(tmp_path / "coco.json", predictions, dataset)
    write_comp4(tmp_path, predictions, dataset)
    file = write(tmp_path / name, "\ufeff\r\n" + (tmp_path / name).read_text().rstrip().replace("\n", " \r\n\r\n"))
    assert score(read_detections(file, dataset), dataset).per_class["dog"] == 0.25
