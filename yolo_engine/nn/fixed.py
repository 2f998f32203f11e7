"""Layers that rearrange or rescale one input."""

import torch
from torch import Tensor
from torch.nn import functional as F

from yolo_engine.darknet.layers import fixed
from yolo_engine.nn.activations import ACTIVATIONS
from yolo_engine.nn.layer import Layer


class Reorg(Layer[fixed.Reorg]):
    def forward(self, x: Tensor) -> Tensor:
        (batch, c, h, w), s = x.shape, self.spec.stride
        blocks, order = self.spec.permutation(c, h, w)
        shape = (c // s**2, h * s, w * s) if self.spec.reverse else (c * s**2, h // s, w // s)
        return x.reshape(batch, *blocks).permute(0, *(axis + 1 for axis in order)).reshape(batch, *shape)


class Upsample(Layer[fixed.Upsample]):
    def forward(self, x: Tensor) -> Tensor:
        stride, scale = self.spec.stride, self.spec.scale
        if stride < 0:
            return F.avg_pool2d(x, -stride) * (scale * stride**2)
        return F.interpolate(x if scale == 1 else x * scale, scale_factor=float(stride), mode="nearest")


class Crop(Layer[fixed.Crop]):
    """The centre, in training too: Darknet's random shift and flip here would move an image away from its boxes."""

    def forward(self, x: Tensor) -> Tensor:
        height, width = self.spec.height, self.spec.width
        top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
        x = x[:, :, top : top + height, left : left + width]
        return 2 * x - 1 if self.spec.adjust else x


class Dropout(Layer[fixed.Dropout]):
    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.spec.probability) if self.training else x


class Softmax(Layer[fixed.Softmax]):
    def forward(self, x: Tensor) -> Tensor:
        if tree := self.spec.tree:
            values = x.reshape(x.shape[0], -1) / self.spec.temperature
            first = torch.from_numpy(tree.table[:, 1].astype("int64")).to(x.device).expand_as(values)  # of its group
            terms = (values - values.scatter_reduce(1, first, values, "amax").gather(1, first)).exp()
            return (terms / torch.zeros_like(terms).scatter_add(1, first, terms).gather(1, first)).reshape(x.shape)
        runs = x.reshape(x.shape[0], self.spec.groups, -1)
        return (runs / self.spec.temperature).softmax(2).reshape(x.shape)


class Activation(Layer[fixed.Activation]):
    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.spec.activation](x.clone())
