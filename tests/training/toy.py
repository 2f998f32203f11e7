"""A dataset of red and green rectangles, and networks small enough to learn it in seconds."""

import numpy as np
import torch
from PIL import Image

from yolo_engine.darknet import Architecture
from yolo_engine.distributed import Team
from yolo_engine.nn import Network
from yolo_engine.training.data import RunData
from yolo_engine.training.optimizer import named_arrays
from yolo_engine.training.recipe import Recipe
from yolo_engine.training.trainer import Trainer

COLOURS = [(230, 20, 20), (20, 230, 20)]
NET = "width=32\nheight=32\nchannels=3\nbatch=4\nmax_batches=6\nlearning_rate=0.001\n"
LINEAR = "[convolutional]\nfilters={}\nsize=1\nactivation=linear\n"
HEADS = {
    "yolo": LINEAR.format(14) + "[yolo]\n{}\nclasses=2\nnum=2\nmask=0,1\nanchors=10,10,16,16\n",
    "gaussian": LINEAR.format(11) + "[Gaussian_yolo]\n{}\nclasses=2\nnum=1\nanchors=13,13\niou_loss=giou\n",
    "region": LINEAR.format(7) + "[region]\n{}\nclasses=2\nnum=1\nanchors=1.6,1.6\nsoftmax=1\nobject_scale=5\n",
    "detection": "[connected]\noutput=48\nactivation=linear\n"
    "[detection]\n{}\nclasses=2\nside=2\nnum=2\ncoords=4\nsqrt=1\ncoord_scale=5\nnoobject_scale=.5\n",
}


def cfg_text(net="", head="", kind="yolo", layers=("", "", ""), dropout=False):
    """Three convolutions and a head. Keys given here come first, and so overrule the defaults."""
    own = {line.partition("=")[0] for line in net.split()}
    text = f"[net]\n{net}\n" + "".join(f"{line}\n" for line in NET.split() if line.partition("=")[0] not in own)
    for filters, keys in zip((8, 16, 24), layers, strict=True):
        text += f"[convolutional]\n{keys}\nbatch_normalize=1\nfilters={filters}\nsize=3\nstride=2\npad=1\n"
        text += "activation=leaky\n"
    return text + "[dropout]\nprobability=.1\n" * dropout + HEADS[kind].format(head)


def write_cfg(folder, name="toy", **settings):
    path = folder / f"{name}.cfg"
    path.write_text(cfg_text(**settings))
    return path


def write_dataset(folder, train=48, val=12):
    """Returns the .data file."""
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("valid", val)):
        for index in range(count):
            width, height = rng.integers(15, 25, 2)
            left, top, kind = rng.integers(48 - width), rng.integers(40 - height), index % 2
            pixels = np.full((40, 48, 3), 60, np.uint8)
            pixels[top : top + height, left : left + width] = COLOURS[kind]
            Image.fromarray(pixels).save(folder / f"{split}{index}.png")
            box = (left + width / 2) / 48, (top + height / 2) / 40, width / 48, height / 40
            (folder / f"{split}{index}.txt").write_text(f"{kind} {' '.join(map(str, box))}\n")
        (folder / f"{split}.list").write_text("".join(f"{folder / split}{index}.png\n" for index in range(count)))
    (folder / "shapes.names").write_text("red\ngreen\n")
    data = folder / "shapes.data"
    data.write_text(f"train={folder}/train.list\nvalid={folder}/valid.list\nnames={folder}/shapes.names\n")
    return data


def make_trainer(data, team=None, **settings):
    architecture = Architecture.from_text(cfg_text(**settings))
    torch.manual_seed(0)
    images = RunData.load(data)
    return Trainer(Network(architecture), Recipe.read(architecture), images, team or Team(torch.device("cpu")))


def snapshot(trainer):
    return {name: array.detach().clone() for name, array in named_arrays(trainer.network).items()}


def gradients(trainer, step=1):
    trainer.accumulate(step)
    return {name: parameter.grad.clone() for name, parameter in trainer.optimizer.parameters.items()}
