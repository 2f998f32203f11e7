"""The image in a request's body."""

from collections.abc import Collection
from io import BytesIO
from typing import NamedTuple

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from yolo_engine.errors import InputError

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
    uploads: list[Upload] = []
    fields: list[str] = []

    def on_field(field: Field) -> None:
        fields.append(name := (field.field_name or b"").decode(errors="replace"))
        if name in options:
            raise InputError(f"{name} goes in the query, as in /detect?{name}=..., and not in the form")
        if len(fields) > _MOST_FIELDS:
            raise InputError(f"the form has over {_MOST_FIELDS} fields; {_HOW}")

    def on_file(file: File) -> None:
        if uploads:
            raise InputError(f"the form has several files; {_HOW}")
        assert isinstance(file.file_object, BytesIO)
        uploads.append(Upload(file.file_object.getvalue(), (file.file_name or b"").decode(errors="replace") or None))

    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = FormParser(
            "multipart/form-data", on_field, on_file, boundary=parameters.get(b"boundary"), config=in_memory
        )
        parser.write(body)
        parser.finalize()
    except FormParserError:
        raise InputError(f"the form is damaged; {_HOW}") from None
    if not uploads:
        raise InputError(f"the form has no whole file; {_HOW}")
    return uploads[0]
