"""The sink that writes CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from yolo_engine.files import PathLike, is_stdout
from yolo_engine.pipeline.driver import Write
from yolo_engine.pipeline.reading import Result
from yolo_engine.writing import Kind, text_output

_HEADER = "source,frame,time,track_id,class_id,name,score,x1,y1,x2,y2\r\n"
_KIND = Kind("CSV", rb"\A(?:\xef\xbb\xbf)?" + _HEADER.strip().encode() + rb"\r?\n")
# A formula, a truth value, or a number or date in any form that would not come back as it was written.
_NOT_TEXT = re.compile(r"\s*[-=+@'].*|[\t\r\n].*|true|false|(?!(?:0|[1-9]\d{0,9})\Z)\d[-+\d.,:/%e ]*", re.I | re.S)


@contextmanager
def csv_rows(path: PathLike, inputs: Iterable[PathLike], live: bool, texts: Sequence[object]) -> Iterator[Write]:
    """A row for each detection. `texts` are the sources and class names that may appear."""
    plain = path == "-" or is_stdout(path) or all(str(text).isascii() for text in texts)
    mark = "" if plain else "\N{BYTE ORDER MARK}"  # without which Excel does not read UTF-8

    def rows(result: Result) -> str:
        line, lines = result.found.clipped().to_json(), io.StringIO()
        place = _as_text(line["source"]), line["frame"], line.get("time")
        csv.writer(lines, quoting=csv.QUOTE_STRINGS).writerows(
            (*place, row.get("track_id"), row["class_id"], _as_text(row["name"]), row["score"], *row["box"])
            for row in line["detections"]
        )
        return lines.getvalue()

    with text_output(path, _KIND, inputs, live=live, opening=mark + _HEADER) as write:
        yield lambda result: write(rows(result))


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
