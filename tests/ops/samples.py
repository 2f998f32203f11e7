"""Seeded inputs for the kernel tests."""

import numpy as np

from yolo_engine.ops import Head, Tree

ANCHORS = ((10.0, 14.0), (23.0, 27.0), (37.0, 58.0))
CELL_ANCHORS = ((0.6, 0.7), (1.9, 2.1), (3.3, 5.5))
TREE = Tree((-1, -1, 0, 0, 1, 1, 2, 2, 4))
SPLIT_TREE = Tree((-1, 0, -1, -1, 0, 0, 1, 2, 1, 1, 6))  # the roots, and the children of 0 and of 1, in two groups
HEADS = {
    "detection": Head("detection", 5, side=3, num=2, sqrt=True),
    "detection-softmax": Head("detection", 4, side=4, num=3, softmax=True),
    "region": Head("region", 9, CELL_ANCHORS, softmax=True),
    "region-raw": Head("region", 3, CELL_ANCHORS),
    "tree": Head("region", 9, CELL_ANCHORS, tree=TREE),
    "tree-split": Head("region", 11, CELL_ANCHORS, tree=SPLIT_TREE),
    "tree-hier": Head("region", 9, CELL_ANCHORS, tree=TREE, hier=0.3),
    "tree-map": Head("region", 11, CELL_ANCHORS, tree=SPLIT_TREE, nodes=(10, 3, 4, 8)),
    "yolo": Head("yolo", 11, ANCHORS),
    "yolo-scaled": Head("yolo", 1, ANCHORS[:1], scale_x_y=1.1),
    "yolo-new-coords": Head("yolo", 6, ANCHORS, scale_x_y=2.0, new_coords=True),
    "gaussian": Head("gaussian", 4, ANCHORS, scale_x_y=1.05),
    "gaussian-corner": Head("gaussian", 2, ANCHORS, point="right_bottom"),
}


def random_boxes(rng, *shape, canvas=200.0, dtype=np.float32):
    """Boxes of very different sizes on a canvas centred on zero."""
    centres, halves = rng.uniform(-canvas / 2, canvas / 2, (*shape, 2)), rng.lognormal(2.5, 0.6, (*shape, 2))
    return np.concatenate([centres - halves, centres + halves], -1).astype(dtype)


def scene(seed, count, canvas=200.0, dtype=np.float32):
    """Boxes, scores with ties and both signs, and class ids."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=count).round(2).astype(dtype)
    return random_boxes(rng, count, canvas=canvas, dtype=dtype), scores, rng.integers(-1, 3, count)


def raw_input(rng, head, batch=2, rows=5, columns=7):
    shape = (batch, head.channels, 1, 1) if head.kind == "detection" else (batch, head.channels, rows, columns)
    unit_range = head.kind == "detection" or head.new_coords
    return (rng.uniform(-0.05, 1, shape) if unit_range else rng.normal(0, 1.5, shape)).astype(np.float32)


def spoil(rng, array, share=0.02):
    """Scatter values that break naive arithmetic."""
    nasty = np.array([np.nan, np.inf, -np.inf, 200, -200, 3e38, -3e38, 1e-40, 0, -0.0], array.dtype)
    return np.where(rng.random(array.shape) < share, rng.choice(nasty, array.shape), array)
