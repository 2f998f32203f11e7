import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data.samples import labelled, write
from yolo_engine import InputError
from yolo_engine.data import duplicates, load_dataset
from yolo_engine.data.duplicates import duplicate_groups, group_thumbnails, join_groups
from yolo_engine.data.holdout import hold_out


def photo(seed, size=(160, 120)):
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def save(picture, path, *classes, **options):
    labelled(path, "".join(f"{class_id} .5 .5 .2 .2\n" for class_id in classes))
    picture.save(path, **options)
    return str(path)


def test_copies_are_found_and_other_pictures_are_not(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    paths = [
        save(photo(0), tmp_path / "a.png"),
        save(photo(1), tmp_path / "b.png"),
        save(photo(0).resize((1003, 751)), tmp_path / "large.jpg", quality=30),
        save(photo(0).resize((64, 64)), tmp_path / "stretched.webp"),
        save(photo(1).rotate(90, expand=True), tmp_path / "stored sideways.jpg", exif=exif),
        str(write(tmp_path / "broken.jpg", "no picture")),
        str(tmp_path / "missing.jpg"),
        str(tmp_path / "b.png"),
    ]
    assert duplicate_groups(paths).tolist() == [0, 1, 0, 0, 1, 5, 6, 1]


def test_plain_pictures_and_objects_on_one_background_differ(tmp_path):
    pictures = [Image.new("RGB", (64, 64), colour) for colour in ("#808080", "#858585", "#a07080")]
    for left in (10, 60, 110):
        pictures.append(photo(0))
        pictures[-1].paste("white", (left, 40, left + 20, 60))
    paths = [save(picture, tmp_path / f"{number}.png") for number, picture in enumerate(pictures)]
    assert duplicate_groups(paths).tolist() == list(range(6))


def test_each_image_is_compared_with_a_fixed_number_and_no_copy_is_missed(monkeypatch):
    random, compared, alike = np.random.default_rng(0), [], duplicates._alike
    originals = random.normal(128, 30, (1, 288)) + random.normal(0, 15, (1500, 288))  # all much alike
    copies = originals + random.normal(0, 1.5, originals.shape)
    monkeypatch.setattr(duplicates, "_alike", lambda first, second: compared.append(len(first)) or alike(first, second))
    assert group_thumbnails(np.vstack([originals, copies]).astype("f4")).tolist() == [*range(1500)] * 2
    assert sum(compared) < 75 * 3000


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1))
def test_groups_are_the_connected_parts(pairs):
    expected = list(range(12))
    for pair in pairs:
        low, high = sorted(expected[end] for end in pair)
        expected = [low if group == high else group for group in expected]
    assert join_groups(np.arange(12), *np.array(pairs).T).tolist() == expected


def test_check_names_a_picture_that_is_in_two_splits(cli, tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        save(photo(number), tmp_path / split / "a.png", 0)
    copy = save(photo(0, (80, 60)), tmp_path / "test/b.jpg", 0)
    write(tmp_path / "trainval.txt", "train/a.png\nval/a.png")
    status, out, _ = cli("check", tmp_path)
    assert (status, out.count("scores on it are too high")) == (0, 1)
    assert f"{copy}: warning: is the same picture as {tmp_path / 'train/a.png'} in the split train" in out
    (found,) = json.loads(cli("check", tmp_path, "--json", "-").out)["duplicates"]
    assert (found["split"], found["image"], found["other_split"]) == ("test", copy, "train")


def test_two_images_share_a_label_file_only_if_they_are_one_picture(tmp_path):
    for suffix in ("jpg", "png"):
        save(photo(0), tmp_path / f"a.{suffix}", 0)
    load_dataset(tmp_path).verify()
    photo(1).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="would share its label file"):
        load_dataset(tmp_path).verify()


def test_a_held_out_split_has_every_class_and_no_copy_of_a_trained_picture(tmp_path, caplog):
    classes = [[0]] * 24 + [[0, 1]] * 10 + [[2], [0, 2], [3], [], [], []]
    for number, shown in enumerate(classes):
        save(photo(number), tmp_path / f"{number:02}.png", *shown)
        save(photo(number, (80, 60)), tmp_path / f"{number:02}_small.jpg", *shown)
    dataset = load_dataset(tmp_path)
    choices = [hold_out(dataset, seed=seed).tolist() for seed in (0, 0, 1, 2)]
    assert choices[0] == choices[1] != choices[2]
    for held in choices:
        assert held == [index for first in held[::2] for index in (first, first + 1)]
        assert (len(held), held[0] % 2) == (16, 0)
        assert np.bincount(dataset.subset(held).labels.class_ids)[1:].tolist() == [4, 2]
    assert "not scored: 3" in caplog.text


def test_roboflows_augmented_copies_stay_together(tmp_path):
    for number in range(15):
        save(photo(number), tmp_path / f"{number // 3}_jpg.rf.{number:032x}.jpg", 0)
    assert np.bincount(hold_out(load_dataset(tmp_path)) // 3).max() == 3


@pytest.mark.parametrize(("frames", "held"), [(1, []), (5, []), (30, [24, 25, 26, 27, 28, 29])])
def test_one_picture_cannot_be_split_but_footage_is_cut(frames, held, tmp_path):
    for number in range(frames):
        save(photo(0), tmp_path / f"{number:02}.png", 0)
    assert hold_out(load_dataset(tmp_path)).tolist() == held
