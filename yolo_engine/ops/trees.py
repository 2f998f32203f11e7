"""Class trees, as in YOLO9000."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from yolo_engine.errors import InputError


@dataclass(frozen=True, repr=False)
class Tree:
    """Classes that each refine a parent. Consecutive ones with the same parent are a group, and share a softmax."""

    parents: tuple[int, ...]  # each is an earlier node, or -1
    names: tuple[str, ...] = field(default=(), compare=False)
    path: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not self.parents or not all(-1 <= parent < node for node, parent in enumerate(self.parents)):
            raise InputError("a tree has at least one node, and each node's parent is an earlier node, or -1")

    def __len__(self) -> int:
        return len(self.parents)

    def __repr__(self) -> str:
        return f"<Tree of {len(self)} classes>"

    @cached_property
    def starts(self) -> np.ndarray:
        """The first node of each group."""
        return np.flatnonzero(np.diff(self.parents, prepend=-2))

    @cached_property
    def sizes(self) -> np.ndarray:
        """The count of nodes in each group."""
        return np.diff(self.starts, append=len(self))

    @cached_property
    def table(self) -> np.ndarray:
        """[nodes, 5] int32: each row is a `TreeNode` of csrc/common/decode.h."""
        children, earlier = [-1] * (len(self) + 1), []  # the last entry stands for the parent of the roots
        for start in self.starts.tolist():
            earlier.append(children[self.parents[start]])
            children[self.parents[start]] = start
        groups = np.repeat([self.starts, self.starts + self.sizes, earlier], self.sizes, 1)
        return np.column_stack([self.parents, *groups, children[:-1]]).astype(np.int32)

    @cached_property
    def last_roots(self) -> int:
        """The first node of the last group of roots."""
        return int(self.starts[self.table[self.starts, 0] < 0][-1])

    def absolute(self, conditional: np.ndarray) -> np.ndarray:
        """From each node's probability within its group [..., nodes] to the product along its path."""
        products = np.concatenate([conditional, np.ones_like(conditional[..., :1])], -1)
        above = np.append(self.table[:, 0], -1)
        while above.max() >= 0:  # each round doubles the length of path that is covered
            products, above = products * products[..., above], above[above]
        return products[..., :-1]
