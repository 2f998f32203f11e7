"""The `bench` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from yolo_engine.cli.common import Cfg, Json, print_table, write_json
from yolo_engine.cli.options import ModelOptions

if TYPE_CHECKING:
    from yolo_engine.darknet import Architecture
    from yolo_engine.runtimes.native.profile import LayerTime

_STAGES = {
    "read": "read the file",
    "resize": "resize",
    "network": "network",
    "boxes": "decode and NMS",
    "whole": "file to boxes, one at a time",
}


def run(
    cfg: Cfg,
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Pictures. By default the sample photograph.")
    ] = None,
    *,
    model: ModelOptions,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to measure.")] = 4,
    json: Json = None,
) -> None:
    """Show where a frame's time goes on this machine, stage by stage and layer by layer."""
    from yolo_engine.inference.timing import time_layers, time_stages, time_stream
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_images
    from yolo_engine.runtimes.native.cores import cores

    paths, detector = find_images(sources or [SAMPLE]), model.detector(cfg)
    stages = time_stages(detector, paths, seconds / 3)
    layers, peak = time_layers(detector, paths, seconds / 3)
    rate = time_stream(detector, paths, seconds / 3)
    if json:
        result = {
            "runtime": detector.runtime,
            "threads": cores(),
            "seconds": stages,
            "stream_fps": rate,
        }
        if layers:
            result |= {"peak_flops": peak, "layers": [layer._asdict() for layer in layers]}
        write_json(json, result, [*detector.files, *paths])
    if json != "-":
        shape = detector.architecture.input
        print(f"{cfg} at {shape.width} x {shape.height}, on {detector.runtime} with up to {cores()} threads")
        if layers:
            _print_layers(detector.architecture, layers, peak)
        rows = [(_STAGES[name], f"{1e3 * time:.2f}", f"{time / stages['whole']:.0%}") for name, time in stages.items()]
        print_table(("stage", "ms", "share"), [*rows, ("file to boxes, streamed", f"{1e3 / rate:.2f}", "")])
        print(f"{1 / stages['whole']:.1f} frames a second one at a time, {rate:.1f} streamed")


def _print_layers(architecture: Architecture, layers: list[LayerTime], peak: float) -> None:
    total, rows = sum(layer.seconds for layer in layers), []
    for index, method, seconds, operations in layers:
        layer, speed = (
            architecture.layers[index],
            f"{operations / seconds / peak:.0%}" if operations and seconds else "",
        )
        described = index, f"{layer.section.name} {layer.detail}", layer.shape, method
        rows.append((*described, f"{1e3 * seconds:.3f}", f"{seconds / total:.1%}", speed))
    print_table(("#", "layer", "output", "method", "ms", "share", "of peak"), rows, left=(1, 3))
    print(f"The measured peak is {peak / 1e9:.0f} GFLOP/s in float32.\n")
