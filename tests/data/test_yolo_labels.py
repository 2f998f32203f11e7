import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data.samples import write, write_image, yolo_folder
from yolo_engine import InputError
from yolo_engine.data import load_dataset
from yolo_engine.data.formats.yolo_labels import read_labels
from yolo_engine.data.label_files import find_label


def with_row(root, row):
    write(yolo_folder(root) / "labels" / "c.txt", f"0 .5 .5 .5 .5\n\n{row}\n")
    return load_dataset(root)


@pytest.mark.parametrize(
    ("row", "class_id", "box"),
    [
        ("1 1.0 1.0 0.2 0.2", 1, [0.9, 0.9, 1.1, 1.1]),
        ("1 0.5 0.5 1.000001 1", 1, [-5e-7, 0, 1, 1]),
        ("0.0\t0.5  0.5 2e-1 0.2 ", 0, [0.4, 0.4, 0.6, 0.6]),
        ("1 0.1 0.2 0.7 0.3 0.4 0.9", 1, [0.1, 0.2, 0.7, 0.9]),
    ],
    ids=["centre at 1", "a rounding error outside", "class 0.0", "polygon"],
)
def test_rows_that_are_accepted(row, class_id, box, tmp_path):
    sample = with_row(tmp_path, row)[2]
    assert sample.class_ids[1] == class_id
    np.testing.assert_allclose(sample.boxes[1], box, atol=1e-6)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 20 10 8 4", "pixels"),
        ("2 .5 .5 .1 .1", "class 2 is past the last, 1"),
        ("-1 .5 .5 .1 .1", "whole number"),
        ("0.5 .5 .5 .1 .1", "whole number"),
        ("0 0,5 0,5 0,1 0,1", "decimal commas"),
        ("0 .5 .5 .1 .1 .9", "six columns"),
        ("dog .5 .5 .1 .1", "five numbers"),
        ("0 nan .5 .1 .1", "finite"),
        ("0 .5 .5 -.1 .1", "negative"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line_and_never_read_as_background(row, message, tmp_path):
    dataset = with_row(tmp_path, row)
    for use in (dataset.verify, lambda: dataset[0]):
        with pytest.raises(InputError, match=rf"c\.txt:3: .*{message}"):
            use()


def test_a_box_with_no_area_is_skipped_and_counted(tmp_path, caplog):
    dataset = with_row(tmp_path, "0 .5 .5 0 .1")
    dataset.verify()
    assert (len(dataset[2].boxes), dataset.labels.no_area) == (1, 1)
    assert "c.txt:3: the box has no area" in caplog.text


def test_missing_and_empty_files_are_background_and_counted_apart(tmp_path, caplog):
    (yolo_folder(tmp_path) / "labels" / "b.txt").unlink()
    dataset = load_dataset(tmp_path)
    dataset.verify()
    assert dataset[1].boxes.shape == dataset[2].boxes.shape == (0, 4)
    assert (len(dataset.labels.missing), dataset.labels.empty) == (1, 1)
    assert "1 of 3 images have no label file" in caplog.text
    (tmp_path / "labels" / "a.txt").unlink()
    with pytest.raises(InputError, match=r"no labels at all \(2 label files missing, 1 empty"):
        load_dataset(tmp_path).verify()


def test_without_names_the_model_limits_the_classes(tmp_path):
    (yolo_folder(tmp_path) / "classes.txt").unlink()
    dataset = load_dataset(tmp_path)
    assert (dataset.names, dataset.named) == (("0", "1"), False)
    with pytest.raises(InputError, match=r"a\.txt:2: class 1 is past the model's last, 0"):
        dataset.verify(classes=1)


def test_a_missing_image_matters_only_if_images_are_needed(tmp_path):
    (yolo_folder(tmp_path) / "images" / "a.jpg").unlink()
    dataset = load_dataset(write(tmp_path / "list.txt", "images/a.jpg"))
    dataset.verify(images=False)
    with pytest.raises(InputError, match=r"a\.jpg: no such image"):
        dataset.verify()


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("my_images/images/drawn.jpg.rf.1.PNG", "my_images/labels/drawn.jpg.rf.1.txt"),
        ("images/set/images/train/images_raw.jpg", "images/set/labels/train/images_raw.txt"),
        ("straw.jpg.d/JPEGImages/1.jpg", "straw.jpg.d/labels/1.txt"),
        ("images/1.jpg", "images/1.txt"),
    ],
)
def test_only_whole_folders_and_the_last_suffix_change(image, label, tmp_path):
    expected = write(tmp_path / label)
    assert find_label(str(tmp_path / image)) == str(expected)


def test_sizes_are_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(yolo_folder(tmp_path) / "images" / "b.jpg", exif=exif)
    assert load_dataset(tmp_path).image_sizes.tolist() == [[40, 20], [20, 40], [40, 20]]


FIELDS = st.sampled_from(["0", "1", "0.5", ".25", "-1", "1e999", "nan", "0,5", "x", "300"])


@given(st.lists(st.lists(FIELDS, min_size=1, max_size=8) | st.lists(FIELDS, min_size=5, max_size=5), max_size=6))
def test_every_row_is_either_a_box_or_a_problem(tmp_path_factory, rows):
    file = write(tmp_path_factory.getbasetemp() / "any.txt", "\n".join(map(" ".join, rows)))
    labels = read_labels([str(file.with_suffix(".jpg"))], 2)
    assert len(labels.boxes) + len(labels.problems) == len(rows)
    assert (labels.boxes[:, 2:] > labels.boxes[:, :2]).all()


def test_a_file_that_is_not_utf8_is_a_fault(tmp_path):
    write(yolo_folder(tmp_path) / "labels" / "c.txt", "0 .5 .5 .5 .5".encode("utf-16"))
    with pytest.raises(InputError, match=r"c\.txt: this is not UTF-8"):
        load_dataset(tmp_path).verify()
