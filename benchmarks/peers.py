"""What the kernels are raced against."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
import torchvision

from yolo_engine.ops import Head


def if_installed(name: str) -> ModuleType | None:
    """A peer that the `bench` extra cannot bring. It is raced only where somebody has installed it."""
    return import_module(name) if find_spec(name) else None


class TorchPostprocess:
    """Post-processing as a careful torch user would write it: threshold first, decode the survivors, one NMS a batch.

    For [yolo] and [region] heads, on any device.
    """

    def __init__(self, heads: Sequence[Head], size: tuple[int, int], device: str | torch.device = "cpu") -> None:
        self.heads = heads
        self.size = torch.tensor(size, dtype=torch.float32, device=device)
        self.anchors = [torch.tensor(head.anchors, device=device) for head in heads]

    def __call__(self, outputs: Sequence[torch.Tensor], conf: float, iou: float) -> tuple[torch.Tensor, ...]:
        """Return boxes in input pixels, scores, class ids and image indices, best first."""
        parts = [self._decode(*each, conf) for each in zip(outputs, self.heads, self.anchors, strict=True)]
        boxes, scores, classes, images = map(torch.cat, zip(*parts, strict=True))
        kept = torchvision.ops.batched_nms(boxes, scores, images * self.heads[0].classes + classes, iou)
        return boxes[kept], scores[kept], classes[kept], images[kept]

    def _decode(self, raw: torch.Tensor, head: Head, anchors: torch.Tensor, conf: float) -> tuple[torch.Tensor, ...]:
        slots = raw.unflatten(1, (head.slots, -1))
        image, slot, row, column = (slots[:, :, 4].float().sigmoid() > conf).nonzero(as_tuple=True)
        values = slots[image, slot, :, row, column].float()
        squashed = values.sigmoid()
        scores = squashed[:, 4:5] * (values[:, 5:].softmax(1) if head.softmax else squashed[:, 5:])
        stride = self.size[0] / raw.shape[3]
        offsets = squashed[:, :2] * head.scale_x_y - (head.scale_x_y - 1) / 2
        centres = (offsets + torch.stack([column, row], 1)) * stride
        halves = values[:, 2:4].exp() * anchors[slot] * (stride / 2 if head.anchors_in_cells else 0.5)
        box, classes = (scores > conf).nonzero(as_tuple=True)
        return torch.cat([centres - halves, centres + halves], 1)[box], scores[box, classes], classes, image[box]
