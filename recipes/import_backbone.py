"""Write timm's ImageNet EfficientNet-B0 as a Darknet backbone file for the shipped cfgs.

Usage: python recipes/import_backbone.py OUT.weights
"""

import sys
import tempfile

import timm
import torch
from torch import nn

from yolo_engine import Network
from yolo_engine.darknet import cut_weights

SOURCE = "efficientnet_b0.ra_in1k"


@torch.no_grad()
def main(out: str) -> None:
    model = timm.create_model(SOURCE, pretrained=True).eval()
    last = model.blocks[6][0]
    parts = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[:6], last.conv_pw, last.bn1, last.conv_dw, last.bn2)

    # Darknet feeds pixels from 0 to 1, so the stem takes over ImageNet's normalisation.
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    model.conv_stem.weight /= deviation
    model.bn1.running_mean += (model.conv_stem.weight * mean).sum((1, 2, 3))

    network = Network.from_cfg("cfg/yolov2-nano.cfg").eval()
    layers = (layer for layer in network.layers if layer.arrays())
    for module in parts.modules():
        if isinstance(module, nn.Conv2d):
            layer = next(layers)
            layer.weight.copy_(module.weight)
            if module.bias is not None:
                layer.bias.copy_(module.bias)
        elif isinstance(module, nn.BatchNorm2d):
            layer.norm.load_state_dict(module.state_dict())

    images, seen = torch.rand(1, 3, 320, 320), []
    layer.register_forward_hook(lambda _, inputs, output: seen.append(output))
    network(images)
    torch.testing.assert_close(seen[0], parts(images), rtol=1e-3, atol=1e-3)

    with tempfile.TemporaryDirectory() as folder:
        network.save_weights(f"{folder}/whole.weights")
        cut_weights(network.architecture, f"{folder}/whole.weights", out, layer.spec.index + 1)


if __name__ == "__main__":
    main(sys.argv[1])
