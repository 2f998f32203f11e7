"""A cfg as a torch module."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yolo_engine import darknet, zoo
from yolo_engine.darknet import Architecture, Header
from yolo_engine.darknet.layers.base import IMAGE
from yolo_engine.darknet.weights import verify_values
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike
from yolo_engine.nn import fixed, joins, learned, pools
from yolo_engine.nn.layer import Identity, Layer
from yolo_engine.ops.types import Size

_MODULES: dict[type[darknet.Layer], Callable[[Any], Layer]] = {
    darknet.layers.learned.Convolution: learned.Convolution,
    darknet.layers.learned.Deconvolution: learned.Deconvolution,
    darknet.layers.learned.Connected: learned.Connected,
    darknet.layers.learned.Local: learned.Local,
    darknet.layers.learned.BatchNorm: learned.BatchNorm,
    darknet.layers.learned.Implicit: learned.Implicit,
    darknet.layers.fixed.MaxPool: pools.MaxPool,
    darknet.layers.fixed.AveragePool: pools.AveragePool,
    darknet.layers.fixed.GlobalAverage: pools.GlobalAverage,
    darknet.layers.fixed.DepthPool: pools.DepthPool,
    darknet.layers.fixed.Reorg: fixed.Reorg,
    darknet.layers.fixed.Upsample: fixed.Upsample,
    darknet.layers.fixed.Crop: fixed.Crop,
    darknet.layers.fixed.Dropout: fixed.Dropout,
    darknet.layers.fixed.Softmax: fixed.Softmax,
    darknet.layers.fixed.Activation: fixed.Activation,
    darknet.layers.fixed.Identity: Identity,
    darknet.layers.joins.Route: joins.Route,
    darknet.layers.joins.Shortcut: joins.Shortcut,
    darknet.layers.joins.Product: joins.Product,
    darknet.HeadLayer: Identity,
}


class Network(nn.Module):
    """A Darknet network, in which `layers[i]` is Darknet's layer i.

    It takes float RGB in 0..1, [B, C, H, W], at any size that `architecture.resized` accepts, and returns a tuple of
    each head's raw input, or of the last layer's output if it has no head. Like any module it starts in training mode.
    """

    layers: Sequence[Layer]

    def __init__(self, architecture: Architecture, weights: PathLike | None = None) -> None:
        """Start from `weights`, which spares the time of drawing random values, or else from Darknet's initial ones."""
        super().__init__()
        layout = None if weights is None else darknet.check_weights(architecture, weights)  # before any allocation
        self.architecture = architecture
        self.layers = nn.ModuleList(_build(architecture))  # type: ignore[assignment]
        self._outputs = [layer.index for layer in architecture.head_layers or architecture.layers[-1:]]
        self._spent = _spent_after(architecture, self._outputs)
        self._header = Header()
        self._fused = False
        self._sizes = {tuple(architecture.input)}  # inputs known to fit
        self.register_load_state_dict_post_hook(_refold)
        if weights is not None and layout is not None:
            self._read(weights, layout)
        else:
            for layer in self.layers:
                layer.initialize()

    @classmethod
    def from_cfg(cls, cfg: PathLike, weights: PathLike | None = None, *, size: Size | None = None) -> Network:
        """Build from a cfg file, a bundled model's name or a run's folder. `size` is (width, height).

        A name or a folder means a trained model, so without `weights` it loads those at hand, and downloads nothing.
        A cfg file means a network alone, which starts random.
        """
        architecture = zoo.find_architecture(cfg, weights, size)
        if weights is None and (str(cfg) in darknet.bundled_cfgs() or Path(cfg).is_dir()):
            weights = zoo.weights_at_hand(architecture)
            if weights is None:
                notice(f"{cfg}: its weights are not at hand, so this network is random until load_weights is called")
        return cls(architecture, weights)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
            self._check_input(tuple(images.shape))
        live = {IMAGE: images}
        for index, (layer, spent) in enumerate(zip(self.layers, self._spent, strict=True)):
            live[index] = layer(*[live[source] for source in layer.spec.sources])
            for source in spent:
                del live[source]
        return tuple(live[index] for index in self._outputs)

    def _check_input(self, shape: tuple[int, ...]) -> None:
        if shape[1:] not in self._sizes:
            channels = self.architecture.input.channels
            if len(shape) != 4 or shape[1] != channels:
                raise InputError(
                    f"{self.architecture.path} takes [batch, {channels}, height, width], not {list(shape)}"
                )
            resized = self.architecture.resized(shape[3], shape[2])
            for old, new in zip(self.architecture.layers, resized.layers, strict=True):
                if getattr(old, "even", False) > getattr(new, "even", False):
                    advice = f"to add them where they overlap, build the network with size={shape[3], shape[2]}"
                    raise old.section.error(f"gets inputs of unequal sizes from a {resized.input} image; {advice}")
            self._sizes.add(shape[1:])

    @property
    def seen(self) -> int:
        """Images trained on, as the weights file counts them. Changing it also brings the header up to date."""
        return self._header.seen

    @seen.setter
    def seen(self, images: int) -> None:
        if images != self.seen:
            self._header = Header(seen=images)

    def load_weights(self, path: PathLike, *, partial: bool = False) -> list[int]:
        """Load a .weights file and return the indices of the layers that it filled.

        A file that does not fit to the byte, or holds values that are not finite, raises `InputError` and changes
        nothing. `partial` also accepts a backbone (whole leading layers), or this network for other classes (all but
        the layer before each head).
        """
        self._refuse_if_fused("load")
        layout = darknet.check_weights(self.architecture, path, partial=partial)
        verify_values(self.architecture, path, layout)
        self._read(path, layout)
        return list(layout.offsets)

    def _read(self, path: PathLike, layout: darknet.Layout) -> None:
        for index, name, array in darknet.read_weights(self.architecture, path, layout, self._memory):
            tensor, values = self.layers[index].arrays()[name].detach(), torch.from_numpy(array)
            if tensor.data_ptr() != values.data_ptr():
                tensor.copy_(values)
        self._header = layout.header
        _refold(self)

    def _memory(self, index: int, name: str) -> np.ndarray:
        """Where to read an array: its own tensor if that is laid out as in the file."""
        tensor = self.layers[index].arrays()[name].detach()
        direct = tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
        return tensor.numpy() if direct else np.empty(tensor.shape, np.float32)

    def save_weights(self, path: PathLike) -> None:
        """Write a .weights file, atomically. Loading and then saving gives the same bytes."""
        self._refuse_if_fused("save")
        header = self._header
        if any(layer.arrays()["bias"].any() for layer in self.layers if isinstance(layer, learned.BatchNorm)):
            header = replace(header, betas=True)

        def values(index: int, name: str) -> np.ndarray:
            return self.layers[index].arrays()[name].detach().to("cpu", torch.float32).numpy()

        darknet.write_weights(self.architecture, path, header, values)

    def fuse(self) -> Network:
        """Turn this network into one for inference only, with batch norm folded into the weights, and return it."""
        for layer in self.layers:
            layer.fuse()
        self._fused = True
        return self.eval().requires_grad_(False)

    def fused(self) -> Network:
        """A copy for inference only, with batch norm folded into the weights. This network stays as it is."""
        return copy.deepcopy(self, {id(spec): spec for spec in (self.architecture, *self.architecture.layers)}).fuse()

    def _refuse_if_fused(self, verb: str) -> None:
        if self._fused:
            raise InputError(f"a fused network cannot {verb} weights, as its batch norm is gone; {verb} before fusing")


def _build(architecture: Architecture) -> list[Layer]:
    layers: list[Any] = []
    for spec in architecture.layers:
        if isinstance(spec, darknet.layers.learned.Convolution) and spec.shares is not None:
            layers.append(learned.SharedConvolution(spec, layers[spec.shares]))
        else:
            layers.append(_MODULES[type(spec)](spec))
    return layers


def _spent_after(architecture: Architecture, outputs: Sequence[int]) -> list[list[int]]:
    """For each layer, the outputs that nothing needs once it has run."""
    last_use = {index: layer.index for layer in architecture.layers for index in (*layer.sources, layer.index)}
    spent: list[list[int]] = [[] for _ in architecture.layers]
    for index, user in last_use.items():
        if index not in outputs:
            spent[user].append(index)
    return spent


def _refold(network: Network, _keys: object = None) -> None:
    """Bring the folded copies of frozen layers up to date with newly loaded arrays."""
    for layer in network.layers:
        if isinstance(layer, learned.Weighted) and layer.folded_weight is not None:
            layer.freeze()
