"""Decoding as torch operations, which unlike our kernels can travel inside an ONNX file."""

import torch
from torch import Tensor, nn

from yolo_engine.nn import Network
from yolo_engine.ops.types import Head, Size


class Decoded(nn.Module):
    """A network whose output is [B, boxes, 5 + classes], in the layout of OpenCV 4's Darknet importer.

    A row is centre x, centre y, width and height in fractions of the input, objectness, and each class's final score.
    Rows run by head, grid row, grid column and anchor.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        architecture = network.architecture
        size = architecture.input_size
        self.heads = nn.ModuleList(_HeadRows(layer.head, layer.grid, size) for layer in architecture.head_layers)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([head(raw) for head, raw in zip(self.heads, self.network(images), strict=True)], 1)


class _HeadRows(nn.Module):
    cells: Tensor  # [boxes, 2]: the column and row of each box
    grid: Tensor  # [2]
    anchors: Tensor  # [boxes, 2], fractions of the input

    def __init__(self, head: Head, grid: Size, size: Size) -> None:
        super().__init__()
        self.head = head
        columns, rows = grid
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).float()
        self.register_buffer("cells", cells.repeat_interleave(head.slots, 0))
        self.register_buffer("grid", torch.tensor([columns, rows]).float())
        whole = self.grid if head.anchors_in_cells else torch.tensor(size)
        self.register_buffer("anchors", (torch.tensor(head.anchors).view(-1, 2) / whole).repeat(len(cells), 1))

    def forward(self, raw: Tensor) -> Tensor:
        centres, sizes, objectness, classes = self._v1(raw) if self.head.flat else self._anchored(raw)
        return torch.cat([centres, sizes, objectness, objectness * classes], 2)

    def _v1(self, raw: Tensor) -> tuple[Tensor, ...]:
        head, count = self.head, len(self.cells)
        classes, objectness, boxes = raw.flatten(1).split([head.side**2 * head.classes, count, 4 * count], 1)
        classes = classes.reshape(-1, head.side**2, head.classes)
        classes = torch.cat([classes.softmax(2) if head.softmax else classes] * head.num, 2)
        offsets, sizes = boxes.reshape(-1, count, 4).split(2, 2)
        centres, sizes = (self.cells + offsets) / self.grid, sizes * sizes if head.sqrt else sizes
        return centres, sizes, objectness.reshape(-1, count, 1), classes.reshape(-1, count, head.classes)

    def _anchored(self, raw: Tensor) -> tuple[Tensor, ...]:
        head = self.head
        values = raw.permute(0, 2, 3, 1).reshape(-1, len(self.cells), head.channels // head.slots)
        box, objectness, classes = values.split([values.shape[2] - head.classes - 1, 1, head.classes], 2)
        has_spreads = head.box_values == 8
        offsets, factors = (box[..., 0::2] if has_spreads else box).split(2, 2)
        if head.activated:
            factors = 4 * factors * factors
        else:
            offsets, factors, objectness = offsets.sigmoid(), factors.exp(), objectness.sigmoid()
        if head.scoring != "raw":
            classes = classes.softmax(2) if head.scoring == "softmax" else classes.sigmoid()
        stretch = head.stretch
        centres, sizes = (self.cells + offsets * stretch - (stretch - 1) / 2) / self.grid, factors * self.anchors
        if has_spreads:
            classes = classes * (1 - box[..., 1::2].sigmoid().mean(2, keepdim=True))
            centres = centres + sizes * head.to_centre
        return centres, sizes, objectness, classes
