"""A step's weights, made from the arrays that a layer stores."""

from collections.abc import Mapping

import numpy as np

from yolo_engine.runtimes.native.steps import Filters

type Arrays = Mapping[str, np.ndarray]


def stored(arrays: Arrays) -> Filters:
    """With batch norm folded into the gain and the bias. A [batchnorm] layer has a kernel of ones."""
    bias = arrays["bias"]
    kernel = arrays["kernel"] if "kernel" in arrays else np.ones_like(bias)
    if "scale" not in arrays:
        return Filters(kernel, np.ones_like(bias), bias)
    gain = arrays["scale"] / np.sqrt(arrays["variance"].astype(float) + 1e-5)
    return Filters(kernel, gain.astype(np.float32), (bias - gain * arrays["mean"]).astype(np.float32))


def joined_groups(arrays: Arrays, first: int, groups: int, size: int) -> Filters:
    """Some groups of `size` filters, from the filter `first` on, as one convolution over all of their channels."""
    kernel, gain, bias = (array[first : first + groups * size] for array in stored(arrays))
    if groups > 1:
        blocks = np.zeros((groups, size, groups, *kernel.shape[1:]), np.float32)
        blocks[range(groups), :, range(groups)] = kernel.reshape(groups, size, *kernel.shape[1:])
        kernel = blocks.reshape(len(kernel), -1, *kernel.shape[2:])
    return Filters(kernel, gain, bias)


def constant(_: Arrays, window: np.ndarray, channels: int) -> Filters:
    """The same window for every channel."""
    kernel = np.tile(window.astype(np.float32), (channels, 1, 1, 1))
    return stored({"kernel": kernel, "bias": np.zeros(channels, np.float32)})


def shortcut_share(arrays: Arrays, index: int, channels: int, normalization: str) -> Filters:
    """The factor that a weighted [shortcut] gives one of its inputs, as a depthwise kernel of one tap."""
    shares = arrays["values"]
    if normalization != "none":
        shares = shares.clip(0.001) if normalization == "relu" else np.exp(shares - shares.max(0))
        shares = shares / (shares.sum(0) + 1e-4)
    return stored({"kernel": np.resize(shares[index], channels), "bias": np.zeros(channels, np.float32)})
