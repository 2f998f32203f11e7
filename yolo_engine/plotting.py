"""Drawing a Matplotlib figure straight to a file, with no window and no global state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.writing import PLOT_MARK, Kind, check_output, output_path

_SIGNING = {
    ".png": {"metadata": {"Software": PLOT_MARK}},
    ".svg": {"metadata": {"Creator": PLOT_MARK}},
    ".pdf": {"metadata": {"Creator": PLOT_MARK}},
    ".jpg": {"pil_kwargs": {"comment": PLOT_MARK}},
}
_DPI = 110  # 0x10EB pixels a metre, by which a PNG from before the mark is known
_PLOT = Kind("a plot", PLOT_MARK.encode() + rb"|\A\x89PNG.*Matplotlib.*pHYs\0\0\x10\xeb")


def check_plot_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _SIGNING:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(_SIGNING)}")
    check_output(path, _PLOT)


@contextmanager
def figure(path: PathLike, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this many inches, and save it if the block succeeds."""
    check_plot_path(path)
    with rc_context({"text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each letter of a script that the font lacks
        canvas = Figure((width, height), dpi=_DPI, layout="constrained")
        yield canvas
        with output_path(path, _PLOT) as draft:
            suffix = Path(path).suffix.lower()
            canvas.savefig(draft, format=suffix[1:], **_SIGNING[suffix])  # type: ignore[arg-type]


def literal(text: str, limit: int = 28) -> str:
    """A user's text as a label: shortened, and never taken for mathematics."""
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")
