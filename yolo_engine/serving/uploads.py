"""The image in a request's body."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from yolo_engine.errors import InputError

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

_MOST_FIELDS = 32
_HOW = "send one image file, as the body or as a form's file"


class Upload(NamedTuple):
    data: bytes
    name: str | None = None  # what the client calls it, which is only ever given back


def unpack(body: bytes, content_type: str, options: Collection[str]) -> Upload:
    """A body that is no multipart form is the image, whatever type it claims. No field may be one of `options`."""
    if not body:
        raise InputError(f"the body is empty; {_HOW}")
    kind, parameters = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        return Upload(body)
    uploads = []
    for disposition, data in _parts(body, parameters.get(b"boundary")):
        given = {key: value.decode(errors="replace") for key, value in parse_options_header(disposition)[1].items()}
        if b"filename" in given:
            uploads.append(Upload(data, given[b"filename"] or None))
        elif (name := given.get(b"name")) in options:
            raise InputError(f"{name} goes in the query, as in /detect?{name}=..., and not in the form")
    if len(uploads) != 1:
        raise InputError(f"the form has {'several files' if uploads else 'no whole file'}; {_HOW}")
    return uploads[0]


def _parts(body: bytes, boundary: bytes | None) -> list[tuple[bytes, bytes]]:
    """Each part's Content-Disposition and data. The library's `FormParser` keeps files in cycles of references."""
    parts: list[tuple[bytes, bytes]] = []
    head, data = bytearray(), list[bytes]()

    def end_part() -> None:
        if len(parts) == _MOST_FIELDS:
            raise InputError(f"the form has over {_MOST_FIELDS} fields; {_HOW}")
        disposition = re.search(rb"^content-disposition(.*)", head, re.IGNORECASE | re.MULTILINE)
        parts.append((bytes(disposition[1]) if disposition else b"", b"".join(data)))
        head.clear()
        data.clear()

    callbacks: MultipartCallbacks = {
        "on_header_field": lambda chunk, start, end: head.extend(chunk[start:end]),
        "on_header_value": lambda chunk, start, end: head.extend(chunk[start:end]),
        "on_header_end": lambda: head.extend(b"\n"),
        "on_part_data": lambda chunk, start, end: data.append(chunk[start:end]),
        "on_part_end": end_part,
    }
    with suppress(FormParserError):
        if boundary:
            MultipartParser(boundary, callbacks).write(body)
            return parts
    raise InputError(f"the form is damaged; {_HOW}")
