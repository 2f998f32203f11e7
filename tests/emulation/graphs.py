"""CUDA graphs and streams for CPU tensors.

As on a GPU, a replay runs no Python of the captured code: it repeats the recorded torch operators and kernel calls,
with the addresses and values that they had then.
"""

import inspect
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import create_autospec, patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from yolo_engine.ops import cuda

NEED_THE_HOST = {"aten::item", "aten::_local_scalar_dense", "aten::is_nonzero", "aten::nonzero", "aten::lift_fresh"}


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self.state, self.memory = [], SimpleNamespace(replays=0), object()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.name() not in NEED_THE_HOST, f"{operator} cannot be captured"
        again = partial(operator, *args, **kwargs or {})
        results = again()
        self.steps.append(partial(_overwrite, results, again))
        return results

    def record(self, kernel, *arguments):
        self.steps.append(partial(kernel, *arguments))
        with _disable_current_modes():
            kernel(*arguments)

    def replay(self):
        self.state.replays += 1
        for step in self.steps:
            step()

    def pool(self):
        return self.memory


def _overwrite(results, again):
    for old, new in zip(tree_leaves(results), tree_leaves(again()), strict=True):
        if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
            old.copy_(new)


@contextmanager
def _capture(graphs, graph, pool=None, **options):
    graphs.append(graph.state)
    graph.memory = pool or graph.memory
    names = "preprocess", "postprocess"
    recording = SimpleNamespace(**{name: partial(graph.record, getattr(cuda.kernels, name)) for name in names})
    with patch.object(cuda, "kernels", recording), graph:
        yield


@contextmanager
def emulated_graphs():
    """Yield a count of `replays` for each graph captured. Calls to torch.cuda are held to its real signatures."""
    graphs, signature = [], inspect.signature(torch.cuda.graph)

    def capture(*arguments, **options):  # a mock would keep every graph alive
        signature.bind(*arguments, **options)
        return _capture(graphs, *arguments, **options)

    stand_ins = {
        "CUDAGraph": Graph,
        "graph": capture,
        "Stream": create_autospec(torch.cuda.Stream),
        "stream": create_autospec(torch.cuda.stream, side_effect=nullcontext),
        "current_stream": create_autospec(torch.cuda.current_stream),
    }
    with patch.multiple(torch.cuda, **stand_ins):
        yield graphs
