"""Everything that a cfg says about training, read and checked before any work starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from yolo_engine.darknet import Architecture, Section
from yolo_engine.data.augment import Augmentation
from yolo_engine.errors import InputError, notice
from yolo_engine.ops.types import Size
from yolo_engine.training.losses import Loss, head_loss
from yolo_engine.training.schedule import rate_schedule, size_schedule

MAX_BATCH = 65_536
MAX_MINI_BATCH_GIB = 256  # of all layers' outputs
NEVER = math.inf

# Keys that would change a training in Darknet and do not here. Each is reported unless it is 0.
_NOT_HONOURED = {
    "net": """
        blur cutmix angle adversarial_lr attention dynamic_minibatch track contrastive unsupervised try_fix_nan
        weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels
        label_smooth_eps max_epochs batches_per_cycle""",
    "convolutional": "assisted_excitation grad_centr reverse dot sway rotate stretch stretch_sway",
    "dropout": "dropblock",
    "crop": "flip angle shift saturation exposure",
    "region": "focal_loss",
    "Gaussian_yolo": "focal_loss",
}


class LayerRule(NamedTuple):
    """How one layer learns."""

    rate: float  # multiplies the learning rate
    first_step: float  # of its updates; NEVER if it is frozen
    clip: float  # the bound on its weights, or 0 for none
    fixed: bool  # it is frozen, and its batch-norm statistics are too


class OptimizerSettings(NamedTuple):
    """The optimiser and its settings."""

    kind: str  # sgd, adam or adamw
    momentum: float
    betas: tuple[float, float]
    eps: float
    decay: float
    ema_decay: float  # 0 for no averaging


@dataclass(frozen=True)
class Recipe:
    """A cfg's training keys. docs/training.md lists them."""

    batch: int  # images in one update, over all mini-batches and processes
    subdivisions: int
    max_batches: int
    rate: Callable[[int], float]
    size: Callable[[int, int], Size]  # of the step and the seed; the first step's is the largest
    optimizer: OptimizerSettings
    rules: tuple[LayerRule, ...]
    freeze_bn: bool  # every frozen layer is fixed, and not only those behind `stopbackward`
    augmentation: Augmentation
    max_objects: int | None
    losses: tuple[Loss, ...]

    @property
    def outline(self) -> tuple[object, ...]:
        """The settings that give a checkpoint its meaning, and so may not change when a run is resumed."""
        frozen = [rule.first_step == NEVER for rule in self.rules]
        return self.batch, self.optimizer.kind, bool(self.optimizer.ema_decay), self.freeze_bn, frozen

    @classmethod
    def read(cls, architecture: Architecture) -> Recipe:
        """Raises `InputError` for what cannot be trained, and gives notice of keys that will have no effect."""
        net = architecture.net
        if not architecture.heads:
            raise InputError(f"{architecture.path} has no [yolo], [region] or [detection] section to train")
        batch = net.integer("batch", 1, low=1, high=MAX_BATCH)
        subdivisions = net.integer("subdivisions", 1, low=1, high=batch)
        _check_mini_batch(architecture, batch // subdivisions)
        if batch == 1:
            notice(net.describe("has batch=1, a setting for detection, which trains badly; try 16 or more", "batch"))
        max_batches = net.integer("max_batches", low=1)
        last = architecture.head_layers[-1].section
        _notice_unhonoured(architecture)
        return cls(
            batch=batch // subdivisions * subdivisions,
            subdivisions=subdivisions,
            max_batches=max_batches,
            rate=rate_schedule(net, max_batches),
            size=size_schedule(architecture, max_batches),
            optimizer=_optimizer_settings(net, batch),
            rules=_rules(architecture),
            freeze_bn=net.flag("freeze_bn"),
            augmentation=_augmentation(net, last, architecture.letterbox),
            max_objects=last.integer("max", low=1) if "max" in last else None,
            losses=tuple(map(head_loss, architecture.head_layers)),
        )


def _check_mini_batch(architecture: Architecture, images: int) -> None:
    gib = 4 * images * (architecture.input.size + sum(layer.shape.size for layer in architecture.layers)) / 2**30
    if gib > MAX_MINI_BATCH_GIB:
        limit = f"over the limit of {MAX_MINI_BATCH_GIB} GiB"
        problem = f"puts {images} images in a mini-batch, which take {gib:,.0f} GiB, {limit}"
        raise architecture.net.error(f"{problem}; raise subdivisions", "batch")
    for layer in architecture.layers:
        if "variance" in layer.arrays and images * layer.shape.height * layer.shape.width == 1:
            problem = f"puts one image in a mini-batch, too few for the batch norm of {layer}"
            raise architecture.net.error(f"{problem}; raise batch or lower subdivisions", "batch")


def _optimizer_settings(net: Section, batch: int) -> OptimizerSettings:
    kind = net.choice("optimizer", ("sgd", "adam", "adamw"), "adam" if net.flag("adam") else "sgd")
    return OptimizerSettings(
        kind=kind,
        momentum=net.number("momentum", 0.9, low=0, high=1),
        betas=(net.number("B1", 0.9, low=0, high=0.999999), net.number("B2", 0.999, low=0, high=0.999999)),
        eps=net.number("eps", 1e-6, low=1e-30) / batch,  # Darknet's gradient is a sum over the batch, ours a mean
        decay=net.number("decay", 0.0001, low=0),
        ema_decay=net.number("ema_decay", net.number("ema_alpha", 0, low=0, high=1), low=0, high=1),
    )


def _augmentation(net: Section, head: Section, letterbox: bool) -> Augmentation:
    mixup = net.integer("mixup", 0, low=0, high=3)  # AlexeyAB's own code for a mosaic is 3
    if mixup == 2:
        raise net.error("asks for cutmix, which only classifiers have; use mixup=1 or mosaic=1", "mixup")
    return Augmentation(
        jitter=head.number("jitter", 0.2, low=0, high=1),
        resize=head.number("resize", 1, low=0.1, high=10),
        letter_box=letterbox,
        flip=net.flag("flip", True),
        hue=net.number("hue", 0, low=0, high=1),
        saturation=net.number("saturation", 1, low=0.01),
        exposure=net.number("exposure", 1, low=0.01),
        mosaic=net.flag("mosaic") or mixup == 3,
        mixup=mixup == 1,
        gaussian_noise=net.number("gaussian_noise", 0, low=0),
    )


def _rules(architecture: Architecture) -> tuple[LayerRule, ...]:
    """Walks backwards, since `stopbackward` and `train_only_bn` also hold every earlier layer."""
    net, rules, held, stopped = architecture.net, [], 0.0, False
    used = {layer.index for layer in architecture.head_layers}
    for layer in reversed(architecture.layers):
        section = layer.section
        stop, wait = section.integer("stopbackward", 0, low=0), section.integer("dont_update", 0, low=0)
        stopped |= stop == 1  # Darknet's parse_network_cfg builds the layers behind it for inference
        held = max(held, NEVER if stopped or section.flag("train_only_bn") else stop)
        rate = section.number("learning_rate", 1, low=0)
        burn_in = section.integer("burnin_update", 0, low=0) * net.integer("burn_in", 0)
        frozen = wait == 1 or rate == 0 or layer.index not in used
        first_step = NEVER if frozen else max(held, wait + 1, burn_in)
        clip = section.number("clip", net.number("clip", 0, low=0), low=0)
        rules.append(LayerRule(rate, first_step, clip, stopped or (first_step == NEVER and net.flag("freeze_bn"))))
        if layer.index in used:
            used.update(layer.sources, [getattr(layer, "shares", None) or 0])
    if all(
        rule.first_step == NEVER for rule, layer in zip(rules[::-1], architecture.layers, strict=True) if layer.floats
    ):
        raise InputError(f"{architecture.path} has no layer that can learn; remove a stopbackward or dont_update")
    return tuple(rules[::-1])


def _notice_unhonoured(architecture: Architecture) -> None:
    told = set()
    for section in (architecture.net, *(layer.section for layer in architecture.layers)):
        for key in (*_NOT_HONOURED.get(section.name, "").split(), "onlyforward"):
            if (section.name, key) not in told and section.number(key, 0):
                told.add((section.name, key))
                notice(section.describe(f"sets {key}, which has no effect on training here", key))
