import pytest
import torch
from torch import nn

from tests.training.toy import cfg_text
from yolo_engine.darknet import Architecture
from yolo_engine.training.cpu import NarrowBatchNorm, QuickDropout


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(4, 8, 16, 16), (3, 3, 13, 11), (2, 1, 20, 20), (1, 16, 32, 9), (2, 4, 2, 2)])
def test_narrow_batch_norm_is_torchs(shape, layout):
    torch.manual_seed(0)
    x, upstream = ((torch.randn(shape) * 3 + 2).contiguous(memory_format=layout) for _ in range(2))
    gamma, results = torch.randn(shape[1]), []
    for norm in (NarrowBatchNorm(shape[1]), nn.BatchNorm2d(shape[1])):
        norm.weight.data.copy_(gamma)
        y = norm(x.requires_grad_()).relu_()
        gradients = torch.autograd.grad(y, [x, norm.weight, norm.bias], upstream)
        results.append([y, *gradients, norm.running_mean, norm.running_var])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_quick_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, x = QuickDropout(Architecture.from_text(cfg_text(dropout=True)).layers[3]), torch.ones(3, 7, 101, 101)
    y = dropout(x)
    assert (y == 0).float().mean((0, 2, 3)).tolist() == pytest.approx([0.1] * 7, abs=0.01)
    assert y.max() == pytest.approx(1 / 0.9, abs=1e-4)
    assert dropout.eval()(x) is x
