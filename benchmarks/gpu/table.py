"""The CUDA kernels against torch and torchvision, beside the targets set for an H100.

A time is the median wall time of one call from Python, until the GPU has finished it. Answers are compared first.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
import torchvision
from torch import Tensor
from torch.nn import functional as F

from benchmarks.peers import TorchPostprocess
from benchmarks.scenes import clustered, thin
from yolo_engine import Network, ops
from yolo_engine.cli.common import print_table
from yolo_engine.darknet import Architecture
from yolo_engine.inference import Detector
from yolo_engine.ops import Head, gpu
from yolo_engine.runtimes.cuda_graph import GraphRuntime

MODEL, IOU = "yolov4-tiny", 0.45


class Row(NamedTuple):
    case: str
    ours: float  # seconds
    peer: float | None
    result: str
    target: str = ""
    met: bool | None = None

    def cells(self) -> list[str]:
        times = ["" if seconds is None else f"{seconds * 1e6:,.1f}" for seconds in (self.ours, self.peer)]
        return [self.case, *times, self.result, self.target, {True: "met", False: "MISSED", None: ""}[self.met]]


@dataclass(frozen=True)
class Bench:
    """The defaults are the real table. A test shrinks them to run it on the emulator."""

    device: str = "cuda"
    seconds: float = 0.3  # for each timing
    side: int = 416
    batch: int = 32
    nms_counts: tuple[int, ...] = (100, 1_000, 10_000, 100_000)
    iou_counts: tuple[int, ...] = (100, 1_000, 10_000)
    large_iou: int = 20_000

    def time(self, function: Callable[[], object]) -> float:
        """Three calls warm up, which is also past the capture of a `Detector`'s graph."""
        times: list[float] = []
        torch.cuda.synchronize()
        while len(times) < 6 or sum(times[3:]) < self.seconds:
            start = time.perf_counter()
            function()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times[3:])

    def race(self, case: str, ours: Callable[[], object], peer: Callable[[], object], target: int) -> Row:
        mine, theirs = self.time(ours), self.time(peer)
        return Row(case, mine, theirs, f"{theirs / mine:.1f}x", f"{target}x", theirs >= target * mine)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def postprocess(self) -> Iterator[Row]:
        heads, size = Architecture.from_cfg(MODEL).heads, (self.side, self.side)
        peer, rng = TorchPostprocess(heads, size, self.device), np.random.default_rng(0)
        for batch, target in ((self.batch, 10), (1, 5)):
            grids = zip(heads, (self.side // 32, self.side // 16), strict=True)
            outputs = [self.tensor(head_output(rng, head, batch, cells)) for head, cells in grids]
            for conf in (0.001, 0.25):
                ours = partial(ops.postprocess, outputs, heads, size, conf=conf, iou=IOU)
                theirs = partial(peer, outputs, conf, IOU)
                found, (_, scores, _, images) = ours(), theirs()
                # The peer shifts boxes by class and image, which rounds them.
                assert abs(int(found.counts.sum()) - len(scores)) <= 1 + len(scores) / 100
                torch.testing.assert_close(found.image(0)[1][:3], scores[images == 0][:3])
                row = self.race(f"postprocess, batch {batch}, conf {conf}", ours, theirs, target)
                yield row
        yield Row(row.case, row.ours, None, f"{row.ours * 1e6:.0f} us", "under 50 us", row.ours < 50e-6)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            ours()
        replayed = self.time(graph.replay)
        yield Row(f"{row.case}, as a graph", replayed, None, f"{replayed * 1e6:.0f} us")

    def nms(self) -> Iterator[Row]:
        for name, inputs in (("nms", 2), ("batched_nms", 3)):
            for make in (clustered, thin):
                for count in self.nms_counts:
                    scene = make(count, 0)[:inputs]
                    ours, theirs = (
                        partial(getattr(module, name), *map(self.tensor, scene), IOU)
                        for module in (ops, torchvision.ops)
                    )
                    kept = ours().tolist()
                    assert kept == getattr(ops, name)(*scene, IOU).tolist(), "the CPU kernels disagree"
                    assert len({*kept} ^ {*theirs().tolist()}) <= 2 + count / 200  # the peer rounds differently
                    yield self.race(f"{name}, {count:,} {make.__name__}", ours, theirs, 2)

    def box_iou(self) -> Iterator[Row]:
        def pair(count: int) -> list[Tensor]:
            return [self.tensor(clustered(count, seed).boxes) for seed in (0, 1)]

        for count in self.iou_counts:
            ours, theirs = (partial(module.box_iou, *pair(count)) for module in (ops, torchvision.ops))
            torch.testing.assert_close(ours(), theirs())
            yield self.race(f"box_iou, {count:,} squared", ours, theirs, 3)
        large = partial(ops.box_iou, *pair(self.large_iou))
        matrix, seconds = large(), self.time(large)
        # A copy moves each byte twice, and is as near as a program comes to the memory's bandwidth.
        share = self.time(partial(torch.empty_like(matrix).copy_, matrix)) / 2 / seconds
        result = f"{matrix.nbytes / seconds / 1e9:,.0f} GB/s, {share:.0%} of a copy's"
        yield Row(f"box_iou, {self.large_iou:,} squared", seconds, None, result, "70%", share >= 0.7)

    def frame(self) -> Iterator[Row]:
        blocks = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
        image, size = blocks.repeat(20, 0).repeat(20, 1), (self.side, self.side)
        network = stand_in(torch.from_numpy(ops.preprocess([image], size)))
        with torch.no_grad():
            raw = [output.numpy() for output in network(torch.from_numpy(ops.preprocess([image], size)))]
        heads = network.architecture.heads
        expected = ops.postprocess(raw, heads, size, diou_beta=network.architecture.diou_beta).image(0)[1][:3]
        network.to(self.device)
        exact, ours = (Detector.from_network(network, half=half) for half in (False, True))
        assert isinstance(ours._runtime, GraphRuntime)
        eager = network.fused().to(dtype=torch.float16, memory_format=torch.channels_last)
        finish = TorchPostprocess(heads, size, self.device)

        @torch.inference_mode()
        def theirs() -> list[np.ndarray]:
            pixels = self.tensor(image)[None].permute(0, 3, 1, 2).half()
            batch = F.interpolate(pixels, size, mode="bilinear", align_corners=True) / 255
            return [part.cpu().numpy() for part in finish(eager(batch), 0.25, IOU)[:3]]

        for _ in range(3):  # run, captured, replayed
            np.testing.assert_allclose(exact(image).scores[:3], expected, atol=1e-3)
            np.testing.assert_allclose([ours(image).scores[0], theirs()[1][0]], expected[0], atol=0.05)
        row = self.race(f"{MODEL} {self.side}, half, array to boxes", partial(ours, image), theirs, 3)
        yield row
        yield Row(row.case, row.ours, None, f"{1 / row.ours:,.0f} frames/s", "2,000 frames/s", row.ours <= 1 / 2000)

    def rows(self) -> Iterator[Row]:
        return chain(self.postprocess(), self.nms(), self.box_iou(), self.frame())


def head_output(rng: np.random.Generator, head: Head, batch: int, cells: int) -> np.ndarray:
    """Like a trained model's, channels-last: faint noise, and five objects that each light up two cells."""
    raw = rng.normal(0, 0.5, (batch, cells, cells, head.slots, 5 + head.classes)).astype(np.float32)
    raw[..., 4] = rng.normal(-9, 2, raw.shape[:-1])
    raw[..., 5:] = rng.normal(-6, 1.5, raw[..., 5:].shape)
    for image in raw:
        for row, column, class_id in rng.integers((cells, cells, head.classes), size=(5, 3)):
            lit = image[row, column : column + 2]
            lit[..., [4, 5 + class_id]] = rng.normal(1.5, 1, (*lit.shape[:-1], 2))
    return raw.reshape(batch, cells, cells, -1).transpose(0, 3, 1, 2)


@torch.no_grad()
def stand_in(batch: Tensor) -> Network:
    """The real network with random weights, scaled so that one box in fifty passes, each with one class."""
    torch.manual_seed(0)
    network = Network.from_cfg(MODEL, size=(batch.shape[3], batch.shape[2]))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(batch)
    for layer, raw in zip(network.architecture.head_layers, network.eval()(batch), strict=True):
        slots, convolution = layer.head.slots, network.layers[layer.index - 1]
        objectness = raw[0].unflatten(0, (slots, -1))[:, 4]
        gain = 3 / objectness.std()
        convolution.weight.unflatten(0, (slots, -1))[:, 4] *= gain
        biases = convolution.bias.view(slots, -1)
        biases[:, 4], biases[:, 5], biases[:, 6:] = -1 - gain * objectness.quantile(0.98), 6, -9
    return network


def show(rows: Iterator[Row]) -> None:
    """If a case fails, those before it are still shown."""
    cells = []
    try:
        for row in rows:
            cells.append(row.cells())
    finally:
        print_table(["case", "ours, us", "peer, us", "result", "H100 target", ""], cells)


if __name__ == "__main__":
    if not gpu.kernels_for(torch.empty(0, device="cuda")):
        raise SystemExit("error: the CUDA kernels cannot run here")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, torchvision {torchvision.__version__}")
    show(Bench().rows())
