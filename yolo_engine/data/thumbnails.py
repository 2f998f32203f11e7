"""Small copies of a dataset's images, made quickly."""

from PIL import ExifTags, Image

from yolo_engine.media.images import read_image

_FILTER = Image.Resampling.BILINEAR


def read_shrunk(path: str, size: tuple[int, int], detail: int = 1) -> Image.Image:
    """The upright image in RGB, stretched to `size`. A JPEG is decoded at little more than `detail` times that."""
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            stored = size[::-1] if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else size
            _, box = image.draft(None, (detail * stored[0], detail * stored[1])) or (None, None)
            return Image.fromarray(read_image(image.resize(stored, _FILTER, box)))
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:  # it is no JPEG, or needs more care
        return Image.fromarray(read_image(path)).resize(size, _FILTER)
