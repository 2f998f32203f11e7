"""Checkpoints: safetensors files, which hold arrays and JSON and no code. docs/training.md gives the layout."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from yolo_engine.errors import InputError
from yolo_engine.files import atomic_path

FORMAT = "yolo_engine.checkpoint"
VERSION = 1

Tensors = dict[str, Tensor]


@dataclass
class RunState:
    """All that a run must remember besides its tensors."""

    seed: int
    cfg: str  # the cfg's text
    data: str  # a digest of the names of the training and validation images
    step: int = 0  # updates made
    best_map: float | None = None
    best_step: int | None = None
    scaler: dict[str, Any] = field(default_factory=dict)  # of float16 gradients
    # The rest are stored apart, under `run`, which the first release neither wrote nor reads.
    source: str | None = None  # the text of the cfg that the user gave, from which `cfg` may have been adapted
    names: list[str] | None = None  # of the model's classes
    held_out: list[int] = field(default_factory=list)  # indices of the images cut from the training split
    improved_step: int | None = None  # the last at which mAP rose


_RUN_FIELDS = ("source", "names", "held_out", "improved_step")


def write_checkpoint(path: Path, state: RunState, groups: dict[str, Tensors]) -> None:
    """Save atomically. A tensor is stored as `GROUP/NAME`."""
    tensors = {
        f"{group}/{name}": tensor.detach().cpu().contiguous()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    fields = asdict(state)
    run = {name: fields.pop(name) for name in _RUN_FIELDS}
    metadata = {"format": FORMAT, "version": str(VERSION), "state": json.dumps(fields), "run": json.dumps(run)}
    with atomic_path(path) as draft:
        # Not `save_file`, which leaves drafts of its own after a kill and hides a full disk in an error of its own.
        draft.write_bytes(save(tensors, metadata))


def read_checkpoint(path: Path) -> tuple[RunState, dict[str, Tensors]]:
    """The mirror of `write_checkpoint`. Groups that were empty are absent."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("another program wrote it")
            if int(metadata["version"]) > VERSION:
                raise InputError(f"{path} has format version {metadata['version']}; upgrade yolo-engine to resume it")
            groups: dict[str, Tensors] = {}
            for key in file.keys():  # noqa: SIM118 (not a dict)
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()  # free of the file, which is replaced
            return RunState(**json.loads(metadata["state"]), **json.loads(metadata.get("run", "{}"))), groups
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a usable checkpoint ({error}); start a new run from the last weights beside it"
        ) from None
