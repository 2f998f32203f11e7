"""Labels in any script, in whichever font has their letters."""

import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, features

from yolo_engine.errors import notice

Font = ImageFont.FreeTypeFont

# Fonts with many scripts, as Linux and macOS name them. Pillow looks a name up in the system's font folders.
_BROAD_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "NotoSansCJK-VF.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
)
_MAX_LABEL = 80  # characters


@lru_cache(maxsize=1024)
def letter(label: str, size: int, stand_in: str = "?") -> Image.Image:
    """The text as a mask, with a margin at its right. `stand_in` replaces words that no font here can show."""
    label = label if len(label) <= _MAX_LABEL else label[: _MAX_LABEL - 3] + "..."
    runs = [
        (" ".join(words) if font else stand_in, _sized(font or _main_font(), size))
        for font, words in groupby(label.split(), _font_for)
    ]
    ascent, descent = _sized(_main_font(), size).getmetrics()
    widths = [round(font.getlength(text)) + margin(size) for text, font in runs]
    mask = Image.new("L", (sum(widths), ascent + descent))
    for index, (text, font) in enumerate(runs):
        ImageDraw.Draw(mask).text((sum(widths[:index]), ascent), text, fill=255, font=font, anchor="ls")
    return mask


def margin(size: int) -> int:
    """The space beside text of this size, in pixels."""
    return round(size / 4)


@lru_cache(maxsize=4096)
def _font_for(word: str) -> Font | None:
    if word.isascii() and word.isprintable():
        return _main_font()
    if _needs_shaping(word) and not features.check("raqm"):
        notice(f"pictures show the class number for {word!r}; Pillow needs the FriBiDi library to write its script")
        return None
    if _covers(_main_font(), word):
        return _main_font()
    scripts = sorted({unicodedata.name(char, "").partition(" ")[0].title() for char in word})
    for name in (*(f"NotoSans{script}-Regular.ttf" for script in scripts), *_BROAD_FONTS):
        if (font := _installed(name)) and _covers(font, word):
            return font
    notice(f"pictures show the class number for {word!r}; install the Noto Sans font for its script")
    return None


def _needs_shaping(word: str) -> bool:
    """Scripts that run from right to left, and those of India, come out garbled when set letter by letter."""
    return any(unicodedata.bidirectional(char) in ("R", "AL") or "\u0900" <= char <= "\u0dff" for char in word)


def _covers(font: Font, word: str) -> bool:
    """A font draws every character that it lacks alike, and U+FFFF is in no font."""
    plain = font.font_variant(layout_engine=ImageFont.Layout.BASIC)
    missing = bytes(plain.getmask("\uffff"))
    return all(bytes(plain.getmask(char)) != missing for char in word if unicodedata.category(char) != "Cf")


@cache
def _main_font() -> Font:
    """DejaVu Sans, which comes with Matplotlib and is found without importing it. Pillow's own font has only Latin."""
    spec = find_spec("matplotlib")
    folder = Path(spec.origin).parent / "mpl-data/fonts/ttf" if spec and spec.origin else Path()
    font = _installed(str(folder / "DejaVuSans.ttf")) or ImageFont.load_default(16)
    assert isinstance(font, Font)
    return font


@cache
def _installed(name: str) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, 16)
    return None


@lru_cache(maxsize=32)
def _sized(font: Font, size: int) -> Font:
    return font.font_variant(size=size)
