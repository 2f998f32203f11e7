import io
import os
import re
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from yolo_engine.errors import InputError
from yolo_engine.media.images import IMAGE_SUFFIXES, image_size, read_image, save_jpeg

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = RGB[..., 0]

pillow_heif.register_heif_opener()  # for saving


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


def encoded(kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(np.tile(RGB, (8, 8, 1))).save(buffer, kind, **options)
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


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_phones_heic_is_upright(tmp_path, orientation):
    stored = Image.fromarray(np.kron([[0, 80, 160], [240, 40, 200]], np.ones((32, 32))).astype(np.uint8)).convert("RGB")
    stored.info["exif"] = oriented(orientation).tobytes()
    stored.save(tmp_path / "a.HEIC", quality=95)  # as a phone does: stored as it lies, with a box that says to turn it
    upright = ImageOps.exif_transpose(stored)
    assert image_size(tmp_path / "a.HEIC") == upright.size
    assert abs(read_image(tmp_path / "a.HEIC").astype(int) - upright).mean() < 2
    with pytest.raises(InputError, match="image: "):
        read_image((tmp_path / "a.HEIC").read_bytes()[:-40])


def test_bytes_and_open_files_are_read_as_their_file_is(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg", exif=oriented(6))
    data = path.read_bytes()
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    with path.open("rb") as file, os.fdopen(reading, "rb") as pipe:
        for source in (data, bytearray(data), memoryview(data), io.BytesIO(data), file, file, pipe):
            np.testing.assert_array_equal(read_image(source), read_image(path))
        assert image_size(data) == image_size(file) == (6, 10)
        assert not file.closed
    with pytest.raises(InputError, match=r"a\.jpg: the file is already closed"):
        read_image(file)
    with path.open() as text, pytest.raises(InputError, match='"rb"'):
        read_image(text)


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"progressive": True, "restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_a_jpeg_without_its_end_marker_is_whole(options):
    data = encoded("JPEG", exif=oriented(6), **options)
    for cut in (1, 2):
        np.testing.assert_array_equal(read_image(data[:-cut]), read_image(data))


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_a_jpeg_that_lacks_pixels_is_refused(options):
    data = encoded("JPEG", **options)
    markers = [match.start() for match in re.finditer(rb"\xff[\xc4\xda\xd0-\xd7]", data)]
    for end in {*range(len(data) - 20, len(data) - 3), *range(0, len(data) - 3, 97), *markers}:
        with pytest.raises(InputError):
            read_image(data[:end])


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_zeros_after_a_jpeg_are_neither_pixels_nor_a_fault(options):
    data, zeros = encoded("JPEG", exif=oriented(6), **options), bytes(50_000)
    for whole in (data, data[:-2]):
        np.testing.assert_array_equal(read_image(whole + zeros), read_image(data))
    with pytest.raises(InputError):
        read_image(data[:-200] + zeros)


@pytest.mark.parametrize(("size", "saved"), [((1, 200_000), (1, 65_500)), ((131_000, 4), (65_500, 2))])
def test_a_picture_too_long_for_jpeg_is_shrunk(tmp_path, size, saved):
    save_jpeg(Image.new("RGB", size), tmp_path / "a.jpg")
    assert image_size(tmp_path / "a.jpg") == saved
