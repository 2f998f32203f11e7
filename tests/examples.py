"""The examples in the manual."""

import re
import shutil
from pathlib import Path

from yolo_engine.media.images import SAMPLE

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("weights/*.md")])


def blocks(page, language, *, marked=False):
    """The code of each block, among those that are marked `<!-- not run -->` or those that are not."""
    found = re.findall(rf"(<!-- not run -->\n)?```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [code for mark, code in found if bool(mark) == marked]


def furnish(folder):
    """The files that examples take for granted."""
    (folder / "photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.jpg"):
        shutil.copy(SAMPLE, folder / name)
