"""Changes to a traced graph that make ncnn faster and leave the answers as they are."""

import math
from collections.abc import Sequence

from yolo_engine.runtimes.compiled.graph import FLOAT_MAX, NO_WINOGRAD, Node, count_readers, in_order

_FUSING = {"Convolution", "ConvolutionDepthWise", "Deconvolution", "InnerProduct"}
_SHAPE_HINT = 30
SPARE_BYTES = 200 << 20
"""What Winograd's larger kernels may take, beyond the weights' own size again."""


def rewrite(outputs: Sequence[Node]) -> None:
    """Rewrite in place. The outputs stay the same nodes."""
    readers = count_readers(outputs)
    pools: dict[Node, Node] = {}
    for node in in_order(outputs):
        if len(node.inputs) == 1 and readers[node.inputs[0]] == 1:
            _fuse_activation(node, node.inputs[0])
            _fuse_padding(node, node.inputs[0])
        if _is_sliding_max(node):
            _cascade(node, pools)
    _choose_winograd(in_order(outputs))


def _fuse_activation(node: Node, source: Node) -> None:
    """A convolution applies these itself, while the values are still in cache."""
    if source.kind not in _FUSING or 9 in source.settings:
        return
    number = {"ReLU": 2 if node.settings else 1, "Clip": 3, "Sigmoid": 4, "Mish": 5}.get(node.kind)
    if number:
        arguments = {10: list(node.settings.values())} if node.settings else {}
        vars(node).update(vars(source), settings=source.settings | {9: number} | arguments)


def _fuse_padding(node: Node, source: Node) -> None:
    """Darknet's max-pools pad one side more than the other. ncnn's can too, without a layer for it."""
    never_wins = source.kind == "Padding" and source.settings[5] == -FLOAT_MAX
    if node.kind == "Pooling" and node.settings.get(0) == 0 and never_wins:
        node.settings |= {ours: source.settings[theirs] for ours, theirs in ((13, 0), (15, 1), (3, 2), (14, 3))}
        node.inputs = source.inputs


def _is_sliding_max(node: Node) -> bool:
    settings = node.settings
    if node.kind != "Pooling" or settings.get(0) != 0 or 14 in settings:
        return False
    return settings[2] == settings[12] == 1 and node.shape == node.inputs[0].shape


def _cascade(node: Node, pools: dict[Node, Node]) -> None:
    """SPP's pools of 5, 9 and 13 are one of 5 three times over, and each is a row's pool and then a column's."""
    size, source = int(node.settings[1]), node.inputs[0]  # type: ignore[arg-type]
    if size < 5:
        return

    def pool(x: Node, width: int, height: int) -> Node:
        settings = {0: 0, 1: width, 11: height, 3: width // 2, 13: height // 2, 5: 1}
        return Node("Pooling", [x], x.shape, dict(settings), layer=node.layer)

    while size > 5:
        if source not in pools:
            pools[source] = pool(pool(source, 5, 1), 1, 5)
        size, source = size - 4, pools[source]
    if size == 5 and source in pools:
        vars(node).update(vars(Node("Noop", [pools[source]], node.shape, layer=node.layer)))
    else:
        vars(node).update(vars(pool(pool(source, size, 1), 1, size)))
        if size == 5:
            pools[source] = node


def uses_winograd(node: Node) -> bool:
    """Whether ncnn would transform this kernel, which then takes 16 or 36 numbers in place of 9."""
    plain = node.kind == "Convolution" and not NO_WINOGRAD.items() <= node.settings.items()
    return plain and [node.settings[key] for key in (1, 2, 3, 13)] == [3, 1, 1, 1]


def _choose_winograd(nodes: Sequence[Node]) -> None:
    """Tiles of 4 x 4 need the fewest sums. On small grids reading their kernels costs more, so there they are 2 x 2.

    ncnn decides by the shape that it is told to expect.
    """
    kernels = [(node, node.kernel.nbytes) for node in nodes if node.kernel is not None]
    spare = SPARE_BYTES + sum(size * (2 / 9 if uses_winograd(node) else 1) for node, size in kernels)
    for node, size in sorted(kernels, key=lambda pair: -math.prod(pair[0].shape[1:])):
        if not uses_winograd(node):
            continue
        cells, extra = math.prod(node.shape[1:]), size * 20 / 9
        if node.inputs[0].shape[0] < 8:
            node.settings |= NO_WINOGRAD  # there is too little to sum
        elif extra > spare or cells <= (20 * 20 if size > 4 << 20 else 14 * 14):
            node.settings[_SHAPE_HINT] = [3, 4, 4, node.shape[0]]
        else:
            spare -= extra


def prepared_bytes(nodes: Sequence[Node]) -> int:
    """About how much memory the kernels take once ncnn has loaded them."""
    total = 0.0
    for node in nodes:
        if node.kernel is not None:
            tile = 16 if _SHAPE_HINT in node.settings else 36
            total += node.kernel.nbytes * (tile / 9 if uses_winograd(node) else 1)
    return int(total)
