"""Files, bytes, PIL images and arrays as upright 8-bit pixels, and pictures as files."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, atomic_path
from yolo_engine.media.feeds import refuse_url
from yolo_engine.media.jpeg import decode_unterminated

ImageFileSource = PathLike | bytes | bytearray | memoryview | IO[bytes]
"""A path, the contents of an image file, or a file that is open for reading bytes."""

ImageSource = ImageFileSource | Image.Image | np.ndarray

SAMPLE = Path(__file__).with_name("sample.jpg")
"""A cameraman, photographed by Lav Varshney. Public domain (CC0); taken from scikit-image's sample data."""

MAX_PIXELS = 175_000_000
"""The largest image that is decoded. Pillow itself refuses at 179 million."""

# Only these decoders see users' files: some others, such as EPS, start outside programs.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2",),
    "TGA": (".tga",),
}
IMAGE_SUFFIXES = frozenset({".heic", ".heif", ".hif"}.union(*_FORMATS.values()))
"""In lower case, with the dot."""

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_STRIP_PIXELS = 1 << 16
_JPEG_MAX_SIDE = 65_500
_UNWRITTEN, _LAST_ZEROS = bytes(64), 2  # so many zeros at the end are padding, but for the first few
_JPEG_BLOCK = 1 << 22  # bytes decoded in one call; between two calls a thread must wait for the GIL


def read_image(source: ImageSource, channels: int = 3, *, least_side: int | None = None) -> np.ndarray:
    """Pixels as uint8 [h, w, channels]: grey for 1 channel, RGB for 3, RGBA for 4.

    An open file is read from its start. Files and PIL images are turned upright by their EXIF orientation. Alpha is
    dropped, as in Darknet, and 16-bit values keep their high byte. An array is uint8 or uint16, [h, w] or [h, w, C];
    one that already fits is returned as it is. So copy the result before writing to it. Anything unreadable raises
    `InputError`. With `least_side`, a JPEG file is decoded at a half, a quarter or an eighth if no side gets shorter.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source, channels)
    if isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", None) or "image"):
            return _from_pil(source, channels)
    with _opened(source) as (image, file):
        _check_size(*image.size)
        if least_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (least_side, least_side))
        return _from_pil(_decoded_jpeg(image, file) if image.format in ("JPEG", "MPO") else image, channels)


def image_size(source: ImageFileSource) -> tuple[int, int]:
    """The width and height that `read_image` would give, from the file's header alone."""
    with _opened(source) as (image, _):
        _check_size(*image.size)
        return (image.height, image.width) if _orientation(image) in _SIDEWAYS else image.size


def save_jpeg(picture: Image.Image, path: PathLike, comment: bytes = b"") -> None:
    """Write atomically. A picture too long for JPEG is shrunk to fit."""
    if (size := size_within(picture.size, _JPEG_MAX_SIDE)) != picture.size:
        picture = picture.resize(size)
    # In memory first: given a file, Pillow takes the short write of a full disk for success.
    picture.save(encoded := BytesIO(), "JPEG", quality=90, comment=comment)
    with atomic_path(path) as draft:
        draft.write_bytes(encoded.getvalue())


def size_within(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """`size`, shrunk in proportion if a side exceeds `longest`. No side falls below one pixel."""
    most = max(*size, longest)
    return max(1, size[0] * longest // most), max(1, size[1] * longest // most)


@contextmanager
def _opened(source: ImageFileSource) -> Iterator[tuple[ImageFile.ImageFile, IO[bytes]]]:
    """The image with its header read, and its file, which can seek. The caller's own file is left open."""
    if isinstance(source, str | os.PathLike):
        refuse_url(source)
        name: object = source
    elif isinstance(source, bytes | bytearray | memoryview):
        name, source = "image", BytesIO(source)
    elif hasattr(source, "read"):
        name = name if isinstance(name := getattr(source, "name", None), str) else "image"
    else:
        kinds = "a path, bytes, an open file, a PIL image or a NumPy array"
        raise InputError(f"an image is {kinds}, not {type(source).__name__}")
    # Given a name instead of a file, Pillow maps uncompressed TIFFs into memory and scrambles the rotated ones.
    with (
        _explained(name),
        Path(source).open("rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as opened,
    ):
        if isinstance(opened, TextIOBase):
            raise InputError('the file is open as text; open it with "rb"')
        if getattr(opened, "closed", False):
            raise InputError("the file is already closed")
        file = opened if hasattr(opened, "seekable") and opened.seekable() else BytesIO(opened.read())
        with _identified(file) as image:
            yield image, file


def _identified(file: IO[bytes]) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=tuple(_FORMATS))
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(8)[4:] != b"ftyp":
            raise
    import pillow_heif

    file.seek(0)
    if not pillow_heif.is_supported(file):
        raise UnidentifiedImageError
    return pillow_heif.HeifImageFile(file)  # it turns the pixels upright, and resets their EXIF orientation


def _decoded_jpeg(image: ImageFile.ImageFile, file: IO[bytes]) -> Image.Image:
    image.decodermaxblock = _JPEG_BLOCK
    file.seek(-len(_UNWRITTEN), os.SEEK_END)
    if file.read() == _UNWRITTEN:  # libjpeg would take the zeros of an unfinished copy for pixels
        file.seek(0)
        file = BytesIO(file.read().rstrip(b"\0") + _UNWRITTEN[:_LAST_ZEROS])
        image = _identified(file)
    try:
        image.load()
    except OSError:
        file.seek(0)
        if (whole := decode_unterminated(file.read())) is None:
            raise
        return whole
    return image


@contextmanager
def _explained(name: object) -> Iterator[None]:
    """Turn the many errors of Pillow's decoders into one that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except UnidentifiedImageError:
        raise InputError(f"{name}: not an image in a known format ({', '.join(_FORMATS)}, HEIC)") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: over the limit of {MAX_PIXELS:,} pixels; shrink it or cut it up") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, OverflowError, struct.error) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or f'damaged image: {error}'}") from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels; shrink it or cut it up")
    if width * height == 0:
        raise InputError(f"an image of {width} x {height} has no pixels")


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied. A tag that cannot be read counts as upright, as in viewers."""
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        # PNG's override would decode the whole picture, to look for a tag behind the pixels.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except SyntaxError, ValueError, struct.error:
        return 1


def _from_pil(image: Image.Image, channels: int) -> np.ndarray:
    _check_size(*image.size)
    if channels not in _MODES:
        raise InputError(f"cannot be converted to {channels} channels; pass a uint8 array [height, width, {channels}]")
    turn = _TURNS.get(_orientation(image))
    if image.mode[0] in "IF":
        image = Image.fromarray(_high_bytes(np.asarray(image)))
    elif image.mode == "P" and image.has_transparency_data:  # Pillow warns about the direct conversion
        image = image.convert("RGBA")
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    if turn is not None:
        image = image.transpose(turn)
    return _pixels(image, channels)


def _pixels(image: Image.Image, channels: int) -> np.ndarray:
    """Like `np.asarray`, which makes two whole copies. A large image goes in strips that stay in the CPU's cache."""
    width, height = image.size
    rows = max(1, _STRIP_PIXELS // width)
    if height <= 8 * rows:
        return np.asarray(image).reshape(height, width, channels)
    pixels = np.empty((height, width, channels), np.uint8)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height)))
        pixels[top : top + rows] = np.asarray(strip).reshape(-1, width, channels)
    return pixels


def _high_bytes(pixels: np.ndarray) -> np.ndarray:
    """16 bits as 8, by the rule that Pillow applies to colour files. It widens some grey ones to int32."""
    if pixels.dtype.kind == "f" or pixels.min() < 0 or pixels.max() > 0xFFFF:
        raise InputError("its values are neither 8-bit nor 16-bit, so their range is unknown; scale them to 0..255")
    return (pixels >> 8).astype(np.uint8)


def _from_array(array: np.ndarray, channels: int) -> np.ndarray:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 2, 3, 4, channels):
        raise InputError(f"an image array is [height, width] or [height, width, channels], not {list(array.shape)}")
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise InputError(f"an image array is uint8 or uint16, not {array.dtype}; scale it to 0..255 and convert it")
    _check_size(pixels.shape[1], pixels.shape[0])
    if pixels.itemsize == 2:
        pixels = _high_bytes(pixels)
    if pixels.shape[2] == channels:
        return pixels
    with _explained("array"):
        return _from_pil(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), channels)
