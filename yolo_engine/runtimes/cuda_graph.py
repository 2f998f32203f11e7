"""A whole batch on a GPU: bytes go up, one CUDA graph runs, and boxes come down after a single wait."""

import gc
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from yolo_engine.errors import notice
from yolo_engine.nn import Network
from yolo_engine.ops import checks, cuda
from yolo_engine.ops.types import BoxBatch, Rules
from yolo_engine.runtimes.base import Selection
from yolo_engine.runtimes.eager import TorchRuntime
from yolo_engine.runtimes.tf32 import without_tf32

FIRST_ROWS = 256
"""Detections copied back for each image, until one has more. This is no cap: that batch is run again with room."""

MOST_PLANS = 32


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Freeing some other graph or pinned tensor makes CUDA calls that would spoil a capture on this thread."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _concatenate(batches: Sequence[BoxBatch]) -> BoxBatch:
    rows = max(batch.scores.shape[1] for batch in batches)

    def pad(part: np.ndarray) -> np.ndarray:
        return part if part.ndim == 1 else np.pad(part, {1: (0, rows - part.shape[1])})

    return BoxBatch._make(np.concatenate([*map(pad, parts)]) for parts in zip(*batches, strict=True))


class _Mirror:
    """Bytes on the device, and as many in pinned memory, from where a copy needs no wait."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.device = torch.empty(size, dtype=torch.uint8, device=device)
        self.host = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.device.is_cuda)
        self.array = self.host.numpy()


class _Plan:
    """A graph for one batch size and selection, and the memory whose addresses it holds.

    It finds the images and the thresholds through `records`, so those may change from one replay to the next.
    """

    def __init__(self, images: int, rows: int, device: torch.device) -> None:
        self.images, self.rows = images, rows
        self.records = _Mirror(images * (cuda.IMAGE.size + cuda.SIZE.size) + cuda.THRESHOLDS.size, device)
        self.results = _Mirror(images * (28 * rows + 8), device)
        self.found = self._cut(self.results.device)
        self.fetched = BoxBatch._make(part.numpy() for part in self._cut(self.results.host))
        self.used = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def _cut(self, memory: torch.Tensor) -> BoxBatch:
        """The widest types come first, which aligns them all."""
        shape, cells = (self.images, self.rows), self.images * self.rows
        boxes, class_ids, counts, scores = memory.split([16 * cells, 8 * cells, 8 * self.images, 4 * cells])
        return BoxBatch(
            boxes.view(torch.float32).view(*shape, 4),
            scores.view(torch.float32).view(shape),
            class_ids.view(torch.int64).view(shape),
            counts.view(torch.int64),
        )


class _StreamGraphs:
    """What the runtimes on one stream share: torch hands out the same 32 streams again and again.

    They take turns, since whatever is queued on a stream during a capture joins the graph. And their graphs go
    together. Where torch caches cuBLAS's workspace, it keeps one for the stream, and frees it when any graph of that
    stream is destroyed (pytorch/pytorch#193402), while the others still hold its address.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._plans: weakref.WeakSet[_Plan] = weakref.WeakSet()
        self._stale = False

    def new_graph(self, plan: _Plan) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        weakref.finalize(graph, setattr, self, "_stale", True)
        self._plans.add(plan)
        return graph

    def drop_if_stale(self) -> None:
        if self._stale:
            for plan in self._plans:
                plan.graph = None
            self._stale = False


_STREAMS: dict[torch.cuda.Stream, _StreamGraphs] = {}


class GraphRuntime(TorchRuntime):
    """A `Runtime` on the CUDA kernels. It works on a stream of its own, and calls take turns."""

    def __init__(self, fused: Network, letterbox: bool, half: bool = False) -> None:
        super().__init__(fused, letterbox, half)
        self._stream = torch.cuda.Stream(self.device)
        self._graphs = _STREAMS.setdefault(self._stream, _StreamGraphs())
        self._stream.wait_stream(torch.cuda.current_stream(self.device))  # the weights may still be on their way
        self._pixels: _Mirror | None = None
        self._plans: dict[tuple[int, Selection], _Plan] = {}
        self._captures = True  # until one fails

    def __call__(self, images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        return self._within_memory(lambda part: self._detect(part, selection), images, _concatenate)

    def _detect(self, images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        with (
            self._graphs.lock,
            torch.inference_mode(False),  # the caller's would make tensors that no later call could write to
            torch.no_grad(),
            torch.cuda.device(self.device),  # or leaving the stream would open a context on the default GPU
            torch.cuda.stream(self._stream),
        ):
            try:
                return self._detect_with_room(images, selection)
            except torch.OutOfMemoryError:
                self._stream.synchronize()  # a copy may still be reading the pinned memory
                self._plans.clear()
                self._pixels = None
                raise

    def _detect_with_room(self, images: Sequence[np.ndarray], selection: Selection) -> BoxBatch:
        records, rows = self._upload(images) + cuda.THRESHOLDS.pack(selection.conf, selection.iou), FIRST_ROWS
        selection = replace(selection, conf=0.0, iou=0.0)  # so that one plan serves all thresholds
        while True:
            plan = self._plan(len(images), selection, rows)
            self._run(plan, records, selection)
            most = int(plan.fetched.counts.max())
            if most <= plan.rows:
                *padded, counts = plan.fetched
                return BoxBatch._make([*(part[:, :most].copy() for part in padded), counts.copy()])
            rows = 2 * most

    def _upload(self, images: Sequence[np.ndarray]) -> bytes:
        """Start copying the pixels, and return the records that will describe them."""
        total = sum(image.size for image in images)
        if self._pixels is None or self._pixels.array.size < total:
            self._pixels = _Mirror(1 << (total - 1).bit_length(), self.device)
        pixels, records, start = self._pixels, [], 0
        for image in images:
            height, width, channels = image.shape
            checks.size((width, height))
            pixels.array[start : start + image.size].reshape(image.shape)[...] = image
            records.append(
                cuda.IMAGE.pack(pixels.device.data_ptr() + start, width * channels, channels, 1, width, height)
            )
            start += image.size
        pixels.device[:total].copy_(pixels.host[:total], non_blocking=True)
        return b"".join(records) + cuda.pack_sizes([image.shape[1::-1] for image in images])

    def _plan(self, images: int, selection: Selection, rows: int) -> _Plan:
        key = images, selection
        if key not in self._plans and len(self._plans) == MOST_PLANS:
            self._plans.clear()  # to drop one graph is to drop them all
        if key not in self._plans or self._plans[key].rows < rows:
            self._plans[key] = _Plan(images, rows, self.device)
        return self._plans[key]

    def _run(self, plan: _Plan, records: bytes, selection: Selection) -> None:
        """Fill `plan.fetched`. A plan is captured on its second use, so a single picture never pays for it."""
        plan.records.array[:] = np.frombuffer(records, np.uint8)
        plan.records.device.copy_(plan.records.host, non_blocking=True)
        self._graphs.drop_if_stale()
        if plan.graph is not None:
            plan.graph.replay()
        else:
            # The lock of without_tf32 also keeps to torch's rule of one capture at a time.
            with without_tf32(), torch.autocast(self.device.type, enabled=False):
                self._queue(plan, selection)  # this also warms up, on the thread and stream that capture
                if plan.used and self._captures:
                    plan.graph = self._capture(plan, selection)
            plan.used = True
        plan.results.host.copy_(plan.results.device, non_blocking=True)
        self._stream.synchronize()

    def _capture(self, plan: _Plan, selection: Selection) -> torch.cuda.CUDAGraph | None:
        """Graphs run one at a time and leave nothing in their pool, so they share one."""
        pool = next((other.graph.pool() for other in self._plans.values() if other.graph is not None), None)
        graph = self._graphs.new_graph(plan)
        try:
            with (
                _without_garbage_collection(),
                torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._queue(plan, selection)
        except RuntimeError as error:
            self._captures = False
            reason = str(error).partition("\n")[0]
            notice(f"No CUDA graph could be captured ({reason}), so the same kernels are launched one by one.")
            return None
        return graph

    def _queue(self, plan: _Plan, selection: Selection) -> None:
        """Pre-processing, network and post-processing, with nothing that waits or reads the host's memory."""
        shape, heads, records = self.architecture.input, self.architecture.heads, plan.records.device.data_ptr()
        size = shape.width, shape.height
        batch = cuda.empty_batch(plan.images, shape.channels, size, True, self.device)
        cuda.preprocess_into(batch, records, self.letterbox)
        inputs = cuda.head_inputs(self.network(batch.to(self.dtype)), heads, None)
        beta, limit = checks.suppression(selection.iou, self.architecture.diou_beta, selection.max_detections)
        rules = Rules(
            self.letterbox, selection.conf, selection.iou, beta, selection.agnostic, limit, selection.best_class,
            selection.best_in_cell, selection.clip,
        )  # fmt: skip
        sizes = records + plan.images * cuda.IMAGE.size
        cuda.postprocess_into(plan.found, inputs, heads, size, sizes, rules, sizes + plan.images * cuda.SIZE.size)
