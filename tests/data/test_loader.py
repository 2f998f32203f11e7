import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.training.toy import write_dataset
from yolo_engine.data import image_cache, load_dataset
from yolo_engine.data.augment import Augmentation
from yolo_engine.data.image_cache import ImageCache
from yolo_engine.data.loader import Loader
from yolo_engine.errors import InputError

PLAIN, SIZE = Augmentation(jitter=0, flip=False), (32, 24)


@pytest.fixture
def dataset(tmp_path):
    return load_dataset(write_dataset(tmp_path, train=6, val=1))


def test_an_image_depends_on_the_seed_and_its_position_alone(dataset):
    varied = Augmentation(mosaic=True, hue=0.1)
    whole = Loader(dataset, varied, seed=1, threads=3).load(range(20), SIZE)
    part = Loader(dataset, varied, seed=1, cache_bytes=0).load(range(13, 20), SIZE)
    np.testing.assert_array_equal(whole.pixels[13:], part.pixels)
    np.testing.assert_array_equal(whole.boxes[whole.images >= 13], part.boxes)
    assert (Loader(dataset, varied, seed=2).load(range(13, 20), SIZE).pixels != part.pixels).any()


def test_each_epoch_shows_every_image_once_in_a_new_order(dataset):
    first, second = Loader(dataset, PLAIN).load(range(12), SIZE).boxes.round(4).reshape(2, 6, 4).tolist()
    assert first != second and sorted(first) == sorted(second) and len(set(map(tuple, first))) == 6


@pytest.mark.parametrize("channels", [1, 3])
def test_pixels_are_channels_last(dataset, channels):
    pixels = Loader(dataset, Augmentation(hue=0.1, exposure=2), channels=channels).load(range(2), SIZE).pixels
    assert pixels.shape == (2, channels, 24, 32) and pixels.transpose(0, 2, 3, 1).flags.c_contiguous


def test_labels_refer_to_the_upright_photograph(tmp_path):
    upright, exif = np.zeros((48, 96, 3), np.uint8), Image.Exif()
    upright[:, :48] = 255
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.txt").write_text("0 .25 .5 .5 1")
    batch = Loader(load_dataset(tmp_path), PLAIN).load([0], SIZE)
    assert batch.boxes.tolist() == [[0, 0, 0.5, 1]]
    assert batch.pixels[..., :15].min() > 0.9 and batch.pixels[..., 17:].max() < 0.1


def test_objects_are_shuffled_and_capped(dataset):
    for sample in range(6):
        dataset.source.with_name(f"train{sample}.txt").write_text("0 .5 .5 .2 .2\n1 .5 .5 .4 .4\n")
    batch = Loader(dataset, PLAIN, max_objects=1).load(range(20), SIZE)
    assert batch.images.tolist() == list(range(20)) and set(batch.class_ids) == {0, 1}


def test_a_set_with_no_readable_image_is_refused(dataset):
    for sample in dataset:
        sample.path.write_bytes(b"")
    with pytest.raises(InputError, match="none of the training images"):
        Loader(dataset, PLAIN).load([0], SIZE)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])
def test_a_large_photograph_is_shrunk_and_decoded_once_even_when_memory_is_full(
    tmp_path, monkeypatch, suffix, channels
):
    pixels = np.random.default_rng(0).integers(40, size=(1200, 1600, 3), dtype=np.uint8)
    pixels[300:900, 400:800] += 200
    Image.fromarray(pixels).save(tmp_path / f"a{suffix}", quality=95)
    (tmp_path / "a.txt").write_text("0 .375 .5 .25 .5")
    assert ImageCache(channels, 96).read(tmp_path / f"a{suffix}").shape == (480, 640, channels)
    settings = {"channels": channels, "largest_size": (64, 64)}
    kept, spilled = (Loader(load_dataset(tmp_path), PLAIN, cache_bytes=room, **settings) for room in (2**30, 0))
    batch = kept.load([0], (64, 64))
    spilled.load([0], (64, 64))
    monkeypatch.setattr(image_cache, "read_image", None)
    np.testing.assert_array_equal(spilled.load([1], (64, 64)).pixels, batch.pixels)
    left, top, right, bottom = (batch.boxes[0] * 64).round().astype(int)
    assert np.array_equal(np.argwhere(batch.pixels[0, 0] > 0.5)[[0, -1]], [[top, left], [bottom - 1, right - 1]])
