"""Parsing XML in the encoding that it declares."""

import re
from codecs import BOM_UTF8
from pathlib import Path
from xml.etree import ElementTree

from yolo_engine.data.limits import refuse_large
from yolo_engine.errors import InputError

_DECLARED = re.compile(rb"""<\?xml[^>]*?encoding\s*=\s*["']([\w.:-]+)""")


def parse_xml(file: str | Path, limit: int, root_tag: str) -> ElementTree.Element:
    """The root of a file of at most `limit` bytes. An empty file gives an empty root."""
    refuse_large(file, limit)
    try:
        written = Path(file).read_bytes()
        text = written.removeprefix(BOM_UTF8).lstrip()  # the parser allows nothing before <?xml
        declared = _DECLARED.match(text)  # by itself it knows no encoding of several bytes but Unicode's
        root = ElementTree.fromstring(text.decode(declared[1].decode()) if declared else text or f"<{root_tag}/>")
    except ElementTree.ParseError as error:
        line = error.position[0] + written.count(b"\n", 0, len(written) - len(text))
        advice = "" if declared or text.isascii() else "; if it is not UTF-8, save it as UTF-8 or declare its encoding"
        raise InputError(f"{file}:{line}: not valid XML: {str(error).partition(': line')[0]}{advice}") from None
    except UnicodeError:
        raise InputError(f"{file}: is not in the encoding that it declares; correct its first line") from None
    except (OSError, ValueError, LookupError) as error:
        raise InputError(f"{file}: cannot be read: {error}") from None
    if root.tag != root_tag:
        raise InputError(f"{file}: expected <{root_tag}>, found <{root.tag}>")
    return root
