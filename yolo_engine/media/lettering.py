"""Labels in any script, in whichever font has their letters."""

import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, features

from yolo_engine.errors import notice


@lru_cache(maxsize=128)
def letter(label: str, size: int, stand_in: str) -> Image.Image:
    """The text as a mask, with a margin at each side. `stand_in` replaces words that no font here can show."""
    runs = [
        (" ".join(words) if path else stand_in, _font(path or _own_font(), size))
        for path, words in groupby(label.split(), _font_for)
    ]
    margin, (ascent, descent) = round(size / 4), _font(_own_font(), size).getmetrics()
    widths = [round(font.getlength(text)) + margin for text, font in runs]
    mask = Image.new("L", (margin + sum(widths), ascent + descent))
    for index, (text, font) in enumerate(runs):
        ImageDraw.Draw(mask).text((margin + sum(widths[:index]), ascent), text, fill=255, font=font, anchor="ls")
    return mask


@cache
def _font_for(word: str) -> str | None:
    if word.isascii():
        return _own_font()
    if _needs_shaping(word) and not features.check("raqm"):
        notice(f"pictures show the class number for {word!r}; Pillow needs the FriBiDi library to write its script")
        return None
    if _covers(_own_font(), word):
        return _own_font()
    path = next((path for path in _system_fonts() if _covers(path, word)), None)
    if path is None:
        notice(f"pictures show the class number for {word!r}; install a font that has its letters, such as Noto")
    return path


def _needs_shaping(word: str) -> bool:
    """Scripts that run from right to left, and those of India, come out garbled when set letter by letter."""
    return any(unicodedata.bidirectional(char) in ("R", "AL") or "\u0900" <= char <= "\u0dff" for char in word)


def _covers(path: str, word: str) -> bool:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):
        face = FT2Font(path)
        return face.scalable and all(face.get_char_index(ord(c)) for c in word if unicodedata.category(c) != "Cf")
    return False


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif faces first."""
    from matplotlib.font_manager import findSystemFonts

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        return any(style in name for style in ("bold", "italic", "light", "thin", "black")), "serif" in name, path

    return sorted((path for path in findSystemFonts() if "lastresort" not in path.lower()), key=rank)


@cache
def _own_font() -> str:
    """Matplotlib's DejaVu Sans, which covers far more scripts than Pillow's own font, found without a slow import."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("drawing needs Matplotlib's font: pip install matplotlib")
    return str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@lru_cache(maxsize=32)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
