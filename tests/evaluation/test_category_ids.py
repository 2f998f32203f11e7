import json

import pytest
from PIL import Image

from tests.data import samples
from tests.data.samples import labelled, write, write_image
from yolo_engine import InputError
from yolo_engine.data import load_dataset
from yolo_engine.evaluation import score
from yolo_engine.evaluation.result_readers import read_detections
from yolo_engine.evaluation.result_writers import write_coco, write_comp4

NAMES = [f"kind {number}" for number in range(20)]
IDS = {"darknet": [*range(1, 12), *range(13, 22)], "from-1": range(1, 21), "from-0": range(20)}


@pytest.fixture
def dataset(tmp_path):
    """Image k shows class k."""
    for number in range(20):
        labelled(tmp_path / f"set/{number}.jpg", f"{number} .5 .5 .5 .5")
    write(tmp_path / "set/classes.txt", "\n".join(NAMES))
    return load_dataset(tmp_path / "set")


def results(folder, ids, classes=range(20)):
    rows = [{"image_id": k, "category_id": ids[k], "bbox": [10, 5, 20, 10], "score": 0.9} for k in classes]
    return write(folder / "results.json", json.dumps(rows))


@pytest.mark.parametrize("numbering", IDS)
@pytest.mark.parametrize("classes", [range(20), [*range(1, 11), *range(13, 18)]], ids=["all", "none that tells"])
def test_each_numbering_gives_the_same_classes(numbering, classes, dataset, tmp_path):
    found = read_detections(results(tmp_path, IDS[numbering], classes), dataset)
    assert found.class_ids.tolist() == list(classes)
    write_coco(tmp_path / "again.json", found, dataset, numbering)
    assert (tmp_path / "again.json").read_text().count(f'"category_id": {IDS[numbering][15]},') == 1


def test_a_doubt_is_refused_until_the_numbering_is_given(dataset, tmp_path):
    path = results(tmp_path, IDS["darknet"], [0, 14])
    with pytest.raises(InputError, match="could be `from-1` or `darknet`; say which with --category-ids"):
        read_detections(path, dataset)
    assert read_detections(path, dataset, numbering="darknet").class_ids.tolist() == [0, 14]


def test_classes_in_another_order_need_the_models_names(dataset, cli, tmp_path):
    path = results(tmp_path, IDS["darknet"][::-1])
    assert "another order" in cli("eval", dataset.source, "--detections", path).err
    names = write(tmp_path / "model.names", "\n".join(NAMES[::-1]))
    assert "mAP 100.00%" in cli("eval", dataset.source, "--detections", path, "--names", names).out


def test_results_are_in_the_pixels_that_the_labels_were_made_on(tmp_path):
    path, exif = samples.coco_file(tmp_path), Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "val2017/a.jpg", exif=exif)
    rows = [{"image_id": 5, "category_id": 3, "bbox": [4, 2, 16, 8], "score": 1}]
    dataset = load_dataset(path)
    found = read_detections(write(tmp_path / "found.json", json.dumps(rows)), dataset)
    write_coco(tmp_path / "again.json", found, dataset)
    write_comp4(tmp_path / "voc", found, dataset)
    assert json.loads((tmp_path / "again.json").read_text()) == rows
    assert found.boxes.tolist() == read_detections(tmp_path / "voc", dataset).boxes.tolist() == [[10, 4, 18, 20]]
    assert score(found, dataset).per_class["cat"] == pytest.approx(1)
