"""JPEG files that lack their end marker, as some cameras write them."""

import re
from io import BytesIO

from PIL import Image

_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])(..)", re.DOTALL)  # a marker that is followed by a length
_START_OF_SCAN = b"\xda"
# Data for a decoder that still wants some, also after any of the eight restart markers. Its first bits are ones.
_NOISE = b"\xfe\x5a" * 16
_FILLER = _NOISE + b"".join(bytes([0xFF, 0xD0 + number]) + _NOISE for number in range(8))


def decode_unterminated(data: bytes) -> Image.Image | None:
    """The picture in a JPEG with no end marker, or None if some of its pixels are missing too.

    Given an early end marker, libjpeg makes up the rest from zeros. So the file is ended in two ways, and it is whole
    if that makes no difference.
    """
    data = data.removesuffix(b"\xff")
    plain, filled = (Image.open(BytesIO(data + tail + _END), formats=["JPEG"]) for tail in (b"", _FILLER))
    return plain if _has_every_scan(data, len(plain.getbands())) and plain.tobytes() == filled.tobytes() else None


def _has_every_scan(data: bytes, components: int) -> bool:
    """Whether a scan begins for the last bit of each coefficient. A progressive file may be cut between two scans."""
    finished: set[tuple[int, int]] = set()
    position = 0
    while segment := _SEGMENT.search(data, position):
        position = segment.start(2) + int.from_bytes(segment[2])
        if segment[1] == _START_OF_SCAN and segment.end() + 3 < position <= len(data):
            *selectors, first, last, bits = data[segment.end() : position]
            if bits & 15 == 0:
                finished |= {(component, k) for component in selectors[1::2] for k in range(first, last + 1)}
    return len(finished) == 64 * components
