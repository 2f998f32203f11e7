"""From a cfg and its weights to a compiled model: out of the cache, or else made, checked and put there."""

import tempfile
from contextlib import suppress
from pathlib import Path

import ncnn
import numpy as np

from yolo_engine.darknet import Architecture, check_weights
from yolo_engine.errors import InputError, notice
from yolo_engine.files import atomic_path
from yolo_engine.runtimes.compiled import cache
from yolo_engine.runtimes.compiled.graph import Node, Unsupported
from yolo_engine.runtimes.compiled.int8 import Ranges, quantize, read_ranges
from yolo_engine.runtimes.compiled.model import Model, write_model
from yolo_engine.runtimes.compiled.rewrites import rewrite

TOLERANCE = 1e-3  # of an output's largest value; rounding alone gives about 1e-6


def load_model(architecture: Architecture, weights: Path, int8: Path | None, threads: int) -> Model:
    """Only a model that is not yet in the cache needs torch. Raises `Unsupported` if ncnn cannot run the network."""
    check_weights(architecture, weights)
    digest = cache.digest([weights])
    ranges = read_ranges(int8, architecture, digest) if int8 else None
    path = cache.entry(architecture, digest, (ranges, ncnn.__version__))
    with suppress(OSError, ValueError):
        model = Model(path)
        cache.mark_used(path)
        if not model.finite:
            notice(f"{weights} holds NaN or infinity, as after training that diverged; try an earlier file")
        return model
    notice(f"compiling {architecture.path.name}{' in int8' if ranges else ''}; this happens once for these weights")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the weights may be private
        with atomic_path(path) as draft:
            model = _compile(architecture, weights, ranges, threads, draft)
            if cache.digest([weights]) != digest:
                raise InputError(f"{weights} changed while it was being read; try again")
    except OSError as error:
        notice(f"cannot keep it in {path.parent} ({error.strerror}); set YOLO_ENGINE_CACHE to a folder with room")
        with tempfile.TemporaryDirectory() as folder:
            return _compile(architecture, weights, ranges, threads, Path(folder, path.name))
    cache.tidy(path.parent)
    return model


def traced_graph(architecture: Architecture, weights: Path) -> tuple[list[Node], np.ndarray, list[np.ndarray]]:
    """The rewritten graph's outputs, a seeded image, and what torch makes of it."""
    from yolo_engine.nn import Network
    from yolo_engine.runtimes.compiled.tracing import trace
    from yolo_engine.runtimes.eager import survive_fork

    survive_fork()
    image = np.random.default_rng(0).random((1, *architecture.input), np.float32)
    outputs, expected = trace(Network(architecture, weights).fuse(), image)
    rewrite(outputs)
    return outputs, image[0], expected


def _compile(architecture: Architecture, weights: Path, ranges: Ranges | None, threads: int, path: Path) -> Model:
    """Write the model. In float32 it must give torch's outputs, which guards against a change in either library."""
    outputs, image, expected = traced_graph(architecture, weights)
    if ranges:
        quantize(outputs, ranges)
    write_model(outputs, path)
    del outputs  # and with them torch's copy of the weights
    model = Model(path)
    for ours, theirs in zip(model.run(image, threads), expected, strict=True):
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        if not ranges and not np.allclose(ours, theirs, rtol=0, atol=TOLERANCE * largest, equal_nan=True):
            raise Unsupported("its outputs differ from torch's")
    model.unload()
    return model
