"""Between the caller's arrays or tensors and the NumPy arrays that CPU code reads. torch is never imported here."""

import sys
from collections.abc import Iterable

import numpy as np

from yolo_engine.errors import InputError
from yolo_engine.ops.types import Array

FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)


def is_tensor(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_numpy(value: Array) -> np.ndarray:
    """The same values, without a copy where possible."""
    if type(value) is np.ndarray:
        return value
    if not is_tensor(value):
        return np.asarray(value)
    try:
        return value.numpy()
    except RuntimeError, TypeError:  # it has a gradient, is on another device, or is bfloat16
        return (value.float() if value.dtype is sys.modules["torch"].bfloat16 else value).numpy(force=True)


def all_like(results: Iterable[np.ndarray], model: Array) -> Iterable[Array]:
    """`results` as tensors on the device of `model` if that is one, and otherwise as they are."""
    if not is_tensor(model):
        return results
    tensors = map(sys.modules["torch"].from_numpy, results)
    return tensors if model.is_cpu else [tensor.to(model.device) for tensor in tensors]


def like(result: Array, model: Array) -> Array:
    (converted,) = all_like((result,), model)
    return converted


def as_dtype(array: np.ndarray, dtype: np.dtype, order: str = "C") -> np.ndarray:
    """Real numbers as an aligned array of `dtype`: contiguous or, with order "K", of any strides."""
    if array.dtype == dtype:
        flags = array.flags
        if flags.aligned and (flags.c_contiguous or order == "K"):
            return array
    if array.dtype.kind not in "fiub":
        raise InputError(f"expected real numbers, got an array of {array.dtype}")
    return array.astype(dtype, order="C")


def floats(first: Array, second: Array) -> tuple[np.ndarray, np.ndarray]:
    """Both as contiguous float64 if either is float64, and otherwise as float32."""
    first, second = to_numpy(first), to_numpy(second)
    dtype = FLOAT64 if first.dtype.char == "d" or second.dtype.char == "d" else FLOAT32
    return as_dtype(first, dtype), as_dtype(second, dtype)
