"""Changing a cfg's values where they stand, so that its comments and all other lines survive."""

import re

from yolo_engine.darknet.architecture import Architecture
from yolo_engine.darknet.options import Section

Edits = dict[Section, dict[str, str | None]]
"""For some sections, each key's new value, or None to turn its line into a comment."""

_SETTING = re.compile(r"(\s*)([^\s=#;]+)(\s*=[ \t]*)([^#;\r\n]*?)(\s*(?:[#;].*)?)", re.DOTALL)


def edit_cfg(text: str, source: Architecture, edits: Edits) -> str:
    """Change values where they stand, and add missing keys after a section's last option."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
    newline = "\r\n" if "\r\n" in text else "\n"
    sections = [source.net, *(layer.section for layer in source.layers)]
    for section, following in zip(sections, [*(each.line - 1 for each in sections[1:]), len(lines)], strict=True):
        changes, written, last = edits.get(section, {}), set(), section.line - 1
        for index in range(section.line, following):
            if setting := _SETTING.fullmatch(lines[index]):
                indent, key, equals, _, rest = setting.groups()
                last = index
                if key in changes:
                    value = changes[key]
                    lines[index] = f"#{lines[index]}" if value is None else f"{indent}{key}{equals}{value}{rest}"
                    written.add(key)
        if added := [f"{key}={value}{newline}" for key, value in changes.items() if value and key not in written]:
            lines[last] = lines[last].rstrip("\r\n") + newline + "".join(added)
    return "".join(lines)
