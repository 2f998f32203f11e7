import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from yolo_engine.errors import InputError
from yolo_engine.media.images import IMAGE_SUFFIXES, image_size, read_image

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = RGB[..., 0]


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_every_listed_suffix_is_read(tmp_path, suffix):
    path = tmp_path / f"на пляже 海{suffix.upper()}"
    Image.new("RGB", (10, 6), (200, 100, 50)).save(path)
    assert image_size(path) == (10, 6)
    np.testing.assert_allclose(read_image(path), np.broadcast_to([200, 100, 50], (6, 10, 3)), atol=4)  # lossy codecs


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_is_applied_once_by_one_rule(tmp_path, suffix, mode, orientation):
    plain, turned = tmp_path / f"plain.{suffix}", tmp_path / f"turned.{suffix}"
    Image.fromarray(RGB).convert(mode).save(plain)
    Image.fromarray(RGB).convert(mode).save(turned, exif=oriented(orientation))
    stored = Image.fromarray(read_image(plain))
    stored.info["exif"] = oriented(orientation).tobytes()
    upright = ImageOps.exif_transpose(stored)

    assert image_size(turned) == upright.size
    np.testing.assert_array_equal(read_image(turned), upright)
    np.testing.assert_array_equal(read_image(upright), upright)
    with Image.open(io.BytesIO(turned.read_bytes())) as opened:
        for _ in range(2):  # the caller's image is left as it was
            np.testing.assert_array_equal(read_image(opened), upright)


def test_damaged_exif_counts_as_upright(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=b"Exif\0\0not a tiff header")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), RGB)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("array", "suffix", "colors"),
    [
        (GREY, "png", GREY),
        (np.dstack([GREY, RGB[..., 1]]), "png", GREY),
        (RGB, "png", RGB),
        (np.dstack([RGB, GREY]), "png", RGB),
        *((GREY.astype(np.uint16) * 257, suffix, GREY) for suffix in ("png", "tif", "pgm")),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "tif", GREY),
    ],
)
def test_file_pil_image_and_array_agree(tmp_path, array, suffix, colors, channels):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(array).save(path)
    expected = np.atleast_3d(Image.fromarray(colors).convert({1: "L", 3: "RGB"}[channels]))
    with Image.open(path) as opened:
        for source in (path, str(path), opened, array):
            np.testing.assert_array_equal(read_image(source, channels), expected, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "suffix", "options"),
    [("P", "gif", {}), ("P", "png", {"transparency": bytes([7, 9])}), ("CMYK", "jpg", {}), ("1", "png", {})],
)
def test_palette_cmyk_and_bilevel_become_rgb(tmp_path, mode, suffix, options):
    color = (255, 255, 255) if mode == "1" else (255, 0, 51)
    Image.new("RGB", (8, 8), color).convert(mode).save(tmp_path / f"a.{suffix}", **options)
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}")[0, 0], color, atol=2)


@pytest.mark.parametrize("shape", [(1001, 700, 3), (1001, 700), (9, 70_000, 3)])
def test_large_images_are_copied_whole(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = np.atleast_3d(pixels)
    assert np.array_equal(read_image(Image.fromarray(pixels), expected.shape[2]), expected)


def test_an_array_that_fits_is_not_copied():
    assert read_image(RGB) is RGB
    bands = np.zeros((4, 4, 7), np.uint8)
    assert read_image(bands, 7) is bands


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RGB / 255, "uint8 or uint16, not float64"),
        (RGB.transpose(2, 0, 1), r"not \[3, 6, 10\]"),
        (RGB[None], r"not \[1, 6, 10, 3\]"),
        (RGB[:0], "no pixels"),
        (Image.new("F", (2, 2)), "range is unknown"),
        (Image.new("I", (2, 2), 70_000), "range is unknown"),
        (None, "not NoneType"),
        ("missing.jpg", "missing.jpg: No such file"),
    ],
)
def test_what_is_not_an_image_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        read_image(source)


def encoded(kind):
    buffer = io.BytesIO()
    Image.fromarray(np.tile(RGB, (8, 8, 1))).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize("content", [b"", b"<html>", encoded("JPEG")[:900], encoded("EPS")], ids=len)
def test_a_broken_file_is_named(tmp_path, content):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.jpg: "):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [13_300, 100_000])
@pytest.mark.parametrize("read", [read_image, image_size])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, read, side):
    png = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InputError, match=r"huge\.png: .*limit of 175,000,000 pixels"):
        read(tmp_path / "huge.png")


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]),
    st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=4),
)
def test_damage_gives_pixels_or_a_clean_refusal(tmp_path_factory, kind, damage):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(bytes(damage.get(at, byte) for at, byte in enumerate(encoded(kind))))
    try:
        pixels = read_image(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert pixels.shape == (*image_size(path)[::-1], 3)
