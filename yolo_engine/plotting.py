"""Drawing a Matplotlib figure straight to a file, with no window and no global state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.writing import Kind, check_output, output_path

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
_PLOT = Kind("a plot", rb"Matplotlib|\A%PDF-1.4\n%\xac\xdc \xab\xba")  # its signatures in each format


def check_plot_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(_SUFFIXES)}")
    check_output(path, _PLOT)


@contextmanager
def figure(path: PathLike, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this many inches, and save it if the block succeeds."""
    check_plot_path(path)
    with rc_context({"text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each letter of a script that the font lacks
        canvas = Figure((width, height), dpi=110, layout="constrained")
        yield canvas
        with output_path(path, _PLOT) as draft:
            signed = {"pil_kwargs": {"comment": "Matplotlib"}} if draft.suffix.lower() == ".jpg" else {}
            canvas.savefig(draft, **signed)  # type: ignore[arg-type]


def literal(text: str, limit: int = 28) -> str:
    """A user's text as a label: shortened, and never taken for mathematics."""
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")
