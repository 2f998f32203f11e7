"""The `bench` command."""

from typing import Annotated, Any

import typer

from yolo_engine.cli import common
from yolo_engine.cli.common import Cfg, Device, Half, Int8, Json, RuntimeName, Size, Weights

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
    weights: Weights = None,
    size: Size = None,
    runtime: RuntimeName = None,
    int8: Int8 = None,
    device: Device = None,
    half: Half = False,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to measure.")] = 4,
    json: Json = None,
) -> None:
    """Show where a frame's time goes on this machine."""
    from yolo_engine.inference import Detector
    from yolo_engine.inference.timing import time_stages, time_stream
    from yolo_engine.media.images import SAMPLE
    from yolo_engine.media.sources import find_images
    from yolo_engine.ops import backend

    paths, input_size = find_images(sources or [SAMPLE]), common.parse_size(size)
    detector = Detector(cfg, weights, size=input_size, runtime=runtime, int8=int8, device=device, half=half)
    stages = time_stages(detector, paths, seconds / 2)
    rate = time_stream(detector, paths, seconds / 2)
    setting: dict[str, Any] = {"runtime": detector.runtime, "threads": backend.threads()}
    if json:
        inputs = [detector.architecture.path, *filter(None, (detector.weights, int8)), *paths]
        common.write_json(json, setting | {"seconds": stages, "stream_fps": rate}, inputs)
    if json != "-":
        shape = detector.architecture.input
        print(f"{cfg} at {shape.width} x {shape.height}, on {detector.runtime} with up to {setting['threads']} threads")
        rows = [(_STAGES[name], f"{1e3 * time:.2f}", f"{time / stages['whole']:.0%}") for name, time in stages.items()]
        common.print_table(("stage", "ms", "share"), [*rows, ("file to boxes, streamed", f"{1e3 / rate:.2f}", "")])
        print(f"{1 / stages['whole']:.1f} frames a second one at a time, {rate:.1f} streamed")
