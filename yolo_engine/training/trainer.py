"""One update at a time: batch, loss, gradients, step."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolo_engine.data.loader import Batch, Loader
from yolo_engine.devices import on_out_of_memory
from yolo_engine.distributed import Team
from yolo_engine.nn import Network
from yolo_engine.runtimes.tf32 import without_tf32
from yolo_engine.training import cpu_settings
from yolo_engine.training.checkpoint import Tensors
from yolo_engine.training.cpu_layers import use_cpu_kernels
from yolo_engine.training.data import RunData
from yolo_engine.training.losses import PARTS, TrueBoxes
from yolo_engine.training.optimizer import Average, Optimizer, copy_into, freeze, named_arrays
from yolo_engine.training.recipe import Recipe

MAX_LOSS = 1e8  # per image; an untrained network with 100,000 slots starts near 1e5
STATISTICS_MOMENTUM = 0.03  # between Darknet's 0.01 on a GPU, slow to follow a short run, and 0.1 on a CPU


class Diverged(ArithmeticError):
    """The loss or its gradient is out of bounds. The trainer is of no further use."""


class Trainer:
    """Trains `network`, whose weights are already in place. Step n depends only on n, the seed and the state."""

    def __init__(
        self, network: Network, recipe: Recipe, images: RunData, team: Team, *, seed: int = 0, amp: bool = True
    ) -> None:
        self.network, self.recipe, self.team, self.seed = network, recipe, team, seed
        self._mini_batches = team.mini_batches(recipe.batch, recipe.subdivisions)
        self._prepare_network()
        self.optimizer, self.average = Optimizer(network, recipe), Average(network, recipe)
        self.loader = Loader(
            images.training,
            recipe.augmentation,
            channels=network.architecture.input.channels,
            seed=seed,
            class_ids=images.class_ids,
            max_objects=recipe.max_objects,
            largest_size=recipe.size(1, seed),
            threads=team.loader_threads,
        )
        self._ahead: dict[tuple[int, int], Callable[[], Batch]] = {}
        self._amp = amp
        self.dtype = _autocast_dtype(team.device) if amp else torch.float32
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self.dtype == torch.float16)
        # Each process keeps its own batch-norm statistics, which no gradient depends on; the leader's are saved.
        self._model = DistributedDataParallel(network, broadcast_buffers=False) if team.size > 1 else network

    def _prepare_network(self) -> None:
        if self.team.device.type == "cpu":
            layers, images = self.network.architecture.layers, len(self._mini_batches[0])
            cpu_settings.keep_freed_memory(sum(16 * images * layer.shape.size + 48 * layer.floats for layer in layers))
            use_cpu_kernels(self.network)
        else:
            torch.backends.cudnn.benchmark = True
        self.network.to(self.team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = STATISTICS_MOMENTUM
        freeze(self.network, self.recipe)

    def step(self, step: int) -> dict[str, float]:
        """Make update number `step`, from 1. Returns the loss's parts per image, or raises `Diverged`."""
        with (
            cpu_settings.denormals_flushed(),
            nullcontext() if self._amp else without_tf32(),
            on_out_of_memory("raise the cfg's subdivisions, or lower the input size"),
        ):
            parts = self.accumulate(step)
            self._check(sum(parts.values()))
            self.optimizer.step(step, self.recipe.rate(step), self.scaler)
            self.average.update(step)
        self.network.seen = step * self.recipe.batch
        return parts

    def accumulate(self, step: int) -> dict[str, float]:
        """Add up the gradients of one whole batch, over its mini-batches and over all processes."""
        totals = torch.zeros(len(PARTS), device=self.team.device)
        for number, images in enumerate(self._mini_batches):
            batch = self._batch(step, number)
            self._seed_torch(step, images.start)
            shares = not isinstance(self._model, DistributedDataParallel) or images is self._mini_batches[-1]
            with nullcontext() if shares else self._model.no_sync():  # type: ignore[operator]
                parts = self.loss(self._forward(batch), batch, (step - 1) * self.recipe.batch + images.stop)
                # DistributedDataParallel takes the mean over processes, where we need the sum.
                self.scaler.scale(parts.sum() * (self.team.size / self.recipe.batch)).backward()
            totals += parts.detach()
        return dict(zip(PARTS, (self.team.add_up(totals) / self.recipe.batch).tolist(), strict=True))

    def loss(self, outputs: tuple[Tensor, ...], batch: Batch, seen: int) -> Tensor:
        """The parts of the loss, summed over heads and images, in float32."""
        images, class_ids, corners = (torch.from_numpy(array).to(self.team.device) for array in batch[1:])
        low, high = corners[:, :2], corners[:, 2:]
        truths = TrueBoxes(images, class_ids, torch.cat([(low + high) / 2, high - low], 1))
        size = (batch.pixels.shape[3], batch.pixels.shape[2])
        heads = [loss(raw.float(), truths, size, seen) for loss, raw in zip(self.recipe.losses, outputs, strict=True)]
        return torch.stack([torch.stack([parts[name] for name in PARTS]) for parts in heads]).sum(0)

    def _forward(self, batch: Batch) -> tuple[Tensor, ...]:
        mixed = self.dtype != torch.float32
        with torch.autocast(self.team.device.type, self.dtype) if mixed else nullcontext():
            return self._model(torch.from_numpy(batch.pixels).to(self.team.device))

    def _batch(self, step: int, number: int) -> Batch:
        """A GPU's next mini-batch loads while it works on this one. A CPU has no idle core for that."""
        pending = self._ahead.pop((step, number), None) or self._start_loading(step, number)
        if self.team.device.type != "cpu":
            following = (step, number + 1) if number + 1 < len(self._mini_batches) else (step + 1, 0)
            self._ahead = {following: self._start_loading(*following)}
        return pending()

    def _start_loading(self, step: int, number: int) -> Callable[[], Batch]:
        first = (step - 1) * self.recipe.batch
        return self.loader.start(
            (first + image for image in self._mini_batches[number]), self.recipe.size(step, self.seed)
        )

    def _seed_torch(self, step: int, image: int) -> None:
        seed = Random(f"torch {self.seed} {step} {image}").getrandbits(63)
        (torch.default_generator.manual_seed if self.team.device.type == "cpu" else torch.manual_seed)(seed)

    def _check(self, loss: float) -> None:
        if not loss < MAX_LOSS:
            raise Diverged(f"the loss is {loss:.3g}")
        if not self.scaler.is_enabled():  # else an overflow is routine, and the scaler skips that update
            gradients = [p.grad for p in self.optimizer.parameters.values() if p.grad is not None]
            if not math.isfinite(nn.utils.get_total_norm(gradients, foreach=self.team.device.type != "mps")):
                raise Diverged("the gradient is not finite")

    def check_weights(self) -> None:
        """Raise `Diverged` if the weights are not fit to keep."""
        if not all(array.detach().sum().isfinite() for array in named_arrays(self.network).values()):
            raise Diverged("the weights are not finite")

    def state(self) -> dict[str, Tensors]:
        """The tensors that a checkpoint holds."""
        weights = named_arrays(self.network)
        return {"weights": weights, "average": self.average.values, "optimizer": self.optimizer.state()}

    def load_state(self, groups: dict[str, Tensors]) -> None:
        """Restore all of `state` but the weights, which must be in the network before it is frozen."""
        stored = groups.get("average", {})  # may also hold statistics from behind `stopbackward`, which once moved
        copy_into(self.average.values, {name: stored[name] for name in self.average.values})
        self.optimizer.load_state(groups.get("optimizer", {}))


def _autocast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the GPU has it, as it needs no loss scaling."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
