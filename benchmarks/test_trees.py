"""Post-processing under a tree of YOLO9000's size, beside a flat softmax over as many classes."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from yolo_engine import ops

CLASSES, SIDE = 9418, 17


def seeded_tree(rng):
    """About 1,850 groups and a dozen levels, like 9k.tree."""
    parents, leaves = [-1] * 4, [*range(4)]
    while len(parents) < CLASSES:
        size = min(int(rng.geometric(0.2)), CLASSES - len(parents))
        leaves += range(len(parents), len(parents) + size)
        parents += [leaves.pop(rng.integers(len(leaves) - size))] * size
    return ops.Tree(tuple(parents))


@pytest.mark.parametrize("passing", [30, 867])
@pytest.mark.parametrize("rule", ["default", "hier", "map"])
def test_a_tree_of_9418_classes(race, rule, passing):
    rng = np.random.default_rng(0)
    flat = ops.Head("region", CLASSES, ((0.8, 1.2), (3, 4.3), (9.2, 9.7)), softmax=True)
    rules = {"hier": {"hier": 0.5}, "map": {"nodes": tuple(rng.choice(CLASSES, 200).tolist())}}.get(rule, {})
    head, inputs = replace(flat, tree=seeded_tree(rng), **rules), []
    for _ in range(2):
        raw = 5 * rng.standard_normal((SIDE * SIDE * 3, 5 + CLASSES), np.float32)  # sure of itself, so it goes deep
        raw[:, :4] /= 10
        raw[:, 4] = np.where(rng.permutation(len(raw)) < passing, 2, -9)
        inputs.append(raw.reshape(1, SIDE, SIDE, -1).transpose(0, 3, 1, 2))
    turns = cycle(inputs)
    race(
        f"tree, {rule}, {passing} boxes pass",
        lambda: ops.postprocess([next(turns)], [head], (544, 544)),
        flat_softmax=lambda: ops.postprocess([next(turns)], [flat], (544, 544)),
    )
