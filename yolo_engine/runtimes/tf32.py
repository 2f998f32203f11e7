"""Full float32 on a GPU, where torch by default lets convolutions round their inputs to TF32."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_LOCK = threading.RLock()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TF32 off, then put every setting back. They are the whole process's, so one thread is inside at a time."""
    backends: Any = torch.backends  # its settings are made at run time, where mypy cannot see them
    with _LOCK, ExitStack() as undo:

        def change(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        # A setting that was never made follows the one above it, and cannot be unmade. So only those that still say
        # TF32, and therefore were made, are changed.
        change(backends, "fp32_precision", "ieee")
        for owner in (backends.cudnn, backends.cudnn.conv, backends.cuda.matmul):
            if owner.fp32_precision == "tf32":
                change(owner, "fp32_precision", "ieee")
        yield
