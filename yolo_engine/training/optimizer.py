"""From gradients to new weights: the update rule, frozen layers, and the running average."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from yolo_engine.nn import Network
from yolo_engine.training.checkpoint import Tensors
from yolo_engine.training.recipe import NEVER, OptimizerSettings, Recipe


def named_arrays(network: Network) -> Tensors:
    """Every array of the weights file, as `LAYER.NAME`. Checkpoints use these names, so they outlast module names."""
    return {f"{i}.{name}": array for i, layer in enumerate(network.layers) for name, array in layer.arrays().items()}


def freeze(network: Network, recipe: Recipe) -> None:
    """Take frozen layers out of autograd. Where their batch norm is fixed, it is folded as well."""
    for layer, rule in zip(network.layers, recipe.rules, strict=True):
        if rule.first_step == NEVER:
            layer.requires_grad_(False)
            if rule.fixed:
                layer.freeze()


class Optimizer:
    """A torch optimiser over the layers that learn, with each layer's own rate and no decay of biases and scales."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.parameters = {name: array for name, array in named_arrays(network).items() if array.requires_grad}
        self._clipped: list[tuple[Tensor, float]] = []
        groups = defaultdict(list)
        for name, parameter in self.parameters.items():
            index, _, kind = name.partition(".")
            rule = recipe.rules[int(index)]
            decays = kind == "kernel" or recipe.optimizer.kind == "adam"  # Darknet's Adam decays everything
            groups[rule.rate, rule.first_step, recipe.optimizer.decay * decays].append(parameter)
            if rule.clip and kind == "kernel":
                self._clipped.append((parameter, rule.clip))
        settings = [
            {"params": members, "multiplier": rate, "first_step": first_step, "weight_decay": decay}
            for (rate, first_step, decay), members in groups.items()
        ]
        self.inner = _torch_optimizer(settings, recipe.optimizer)

    @torch.no_grad()
    def step(self, step: int, rate: float, scaler: torch.amp.GradScaler) -> None:
        """Apply the gradients, and clear them."""
        waiting = [group for group in self.inner.param_groups if step < group["first_step"]]
        for group in self.inner.param_groups:
            group["lr"] = rate * group["multiplier"]
        for group in waiting:
            for parameter in group["params"]:
                parameter.grad = None
        if len(waiting) < len(self.inner.param_groups):
            scaler.step(self.inner)
            scaler.update()
        self.inner.zero_grad()
        for weight, bound in self._clipped:
            weight.clamp_(-bound, bound)

    def state(self) -> Tensors:
        """Momenta and counts, as `LAYER.NAME.KEY`."""
        return {
            f"{name}.{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self.inner.state.get(parameter, {}).items()
        }

    def load_state(self, state: Tensors) -> None:
        """The mirror of `state`."""
        for full_name, value in state.items():
            name, _, key = full_name.rpartition(".")
            parameter = self.parameters[name]
            # Fused optimisers walk memory in order, so each tensor must be laid out as its parameter is.
            home = torch.empty_like(value, device=parameter.device) if key == "step" else torch.empty_like(parameter)
            self.inner.state[parameter][key] = home.copy_(value)


def _torch_optimizer(groups: list[dict], settings: OptimizerSettings) -> torch.optim.Optimizer:
    if settings.kind == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, foreach=True)
    kind = torch.optim.AdamW if settings.kind == "adamw" else torch.optim.Adam
    return kind(groups, betas=settings.betas, eps=settings.eps, fused=True)


class Average:
    """An exponential moving average of every array that changes. With a decay of 0 it holds and does nothing."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.decay = recipe.optimizer.ema_decay
        self._live = {}
        for name, array in named_arrays(network).items() if self.decay else ():
            fixed = recipe.rules[int(name.partition(".")[0])].fixed
            if array.requires_grad or not (fixed or isinstance(array, nn.Parameter)):
                self._live[name] = array.detach()
        self.values = {name: array.clone() for name, array in self._live.items()}

    def update(self, step: int) -> None:
        """The decay grows with the step, so that the starting weights are soon forgotten."""
        if self.values:
            decay = min(self.decay, step / (step + 9))
            torch._foreach_lerp_(list(self.values.values()), list(self._live.values()), 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the averages in the network for a while."""
        saved = {name: array.clone() for name, array in self._live.items()}
        copy_into(self._live, self.values)
        try:
            yield
        finally:
            copy_into(self._live, saved)


@torch.no_grad()
def copy_into(targets: Tensors, sources: Tensors) -> None:
    """Copy each tensor to the target of its name."""
    for name, source in sources.items():
        targets[name].copy_(source)
