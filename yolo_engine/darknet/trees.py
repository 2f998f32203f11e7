"""Tree files and map files, which YOLO9000 brought."""

import re
from collections.abc import Iterator
from pathlib import Path

from yolo_engine.darknet.options import MAX_NAMES_BYTES, Section, excerpt
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike, read_text
from yolo_engine.ops.trees import Tree

_NODE = re.compile(r"(.*\S)\s+([-+]?[0-9]{1,18})")


def section_tree(section: Section, classes: int) -> Tree | None:
    """The tree that a section names, if any, which must have this many classes."""
    if section.text("tree", "0") == "0":
        return None
    tree = read_tree(section.file("tree"))
    if len(tree) != classes:
        problem = f"has {classes} classes, but {tree.path} lists {len(tree)}"
        raise section.error(f"{problem}; give the whole tree that the weights were trained with", "tree")
    return tree


def read_tree(path: PathLike) -> Tree:
    """Each line is a name and the number of its parent, which counts from 0 and is -1 for a root."""
    lines, names, parents = list(_lines(path)), [], []
    for node, (line, text) in enumerate(lines):
        if not (match := _NODE.fullmatch(text)):
            raise InputError(
                f"{path}:{line}: expected a name and its parent's number, as in 'dog 0', not {excerpt(text)}"
            )
        parent = int(match[2])
        if not -1 <= parent < len(lines):
            problem = f"the parent {parent} is missing; the classes run from 0 to {len(lines) - 1}, and a root has -1"
            raise InputError(f"{path}:{line}: {problem}")
        if parent >= node:
            problem = f"class {node} has the parent {parent}, so the tree has a cycle or is out of order"
            raise InputError(f"{path}:{line}: {problem}; list every parent before its children")
        names.append(match[1])
        parents.append(parent)
    return Tree(tuple(parents), tuple(names), Path(path))


def read_map(path: PathLike, tree: Tree) -> tuple[int, ...]:
    """Each line is the node of `tree` that stands for one class of a dataset."""
    nodes: list[int] = []
    for line, text in _lines(path):
        if not (re.fullmatch("[0-9]{1,18}", text) and int(text) < len(tree)):
            expected = f"the number of a class of {tree.path}, from 0 to {len(tree) - 1}"
            raise InputError(f"{path}:{line}: expected {expected}, not {excerpt(text)}")
        if len(nodes) == len(tree):
            raise InputError(f"{path}:{line}: a map lists at most as many classes as its tree, which has {len(tree)}")
        nodes.append(int(text))
    return tuple(nodes)


def _lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank."""
    if Path(path).is_file() and Path(path).stat().st_size > MAX_NAMES_BYTES:
        raise InputError(f"{path}: not a list of classes, which takes at most {MAX_NAMES_BYTES:,} bytes")
    if not (text := read_text(path)).strip():
        raise InputError(f"{path}: lists no classes")
    return ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip())
