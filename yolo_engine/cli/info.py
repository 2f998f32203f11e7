"""The info command."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolo_engine.cli.common import Cfg, Json, print_table, write_json

if TYPE_CHECKING:
    from yolo_engine.darknet import Architecture


def run(
    cfg: Cfg,
    weights: Annotated[Path | None, typer.Option(help="A .weights file to check against the cfg.")] = None,
    json: Json = None,
) -> None:
    """List a network's layers, shapes, parameters and FLOPs."""
    from yolo_engine import zoo
    from yolo_engine.darknet import check_weights
    from yolo_engine.darknet.weights import verify_values

    architecture = zoo.find_architecture(cfg, weights)
    report = _report(architecture)
    if weights:
        layout = check_weights(architecture, weights)
        verify_values(architecture, weights, layout)
        header = layout.header
        version = f"{header.major}.{header.minor}.{header.revision}"
        report["weights"] = {"path": str(weights), "version": version, "seen": header.seen}
    if json:
        write_json(json, report, [architecture.path, *([weights] if weights else [])])
    if json != "-":
        _print(architecture, report)


def _report(architecture: Architecture) -> dict[str, Any]:
    layers = architecture.layers
    return {
        "cfg": str(architecture.path),
        "input": architecture.input,
        "classes": architecture.classes,
        "parameters": sum(layer.parameters for layer in layers),
        "flops": sum(layer.flops for layer in layers),
        "payload_bytes": architecture.payload_bytes,
        "layers": [
            {
                "index": layer.index,
                "type": layer.section.name,
                "line": layer.section.line,
                "sources": layer.sources,
                "shape": layer.shape,
                "parameters": layer.parameters,
                "flops": layer.flops,
            }
            for layer in layers
        ],
    }


def _print(architecture: Architecture, report: dict[str, Any]) -> None:
    rows = [
        (
            layer.index,
            layer.section.name,
            "" if layer.sources == (layer.index - 1,) else ",".join(map(str, layer.sources)),
            layer.detail,
            layer.shape,
            f"{layer.parameters:,}" if layer.parameters else "",
            f"{layer.flops / 1e6:,.1f}" if layer.flops else "",
        )
        for layer in architecture.layers
    ]
    print_table(("layer", "type", "from", "settings", "output", "parameters", "MFLOPs"), rows, left=(1, 2, 3))
    print(f"\n{architecture.path}: {architecture.input} in (width x height x channels), {len(rows)} layers")
    print(f"{report['parameters']:,} parameters, {report['flops'] / 1e9:,.3f} GFLOPs an image")
    if architecture.heads:
        boxes = sum(math.prod(layer.grid) * layer.head.slots for layer in architecture.head_layers)
        print(f"{architecture.classes} classes, {boxes:,} boxes an image")
    print(f"Its weights take {architecture.payload_bytes:,} bytes, after a header of 16 or 20")
    if weights := report.get("weights"):
        print(f"{weights['path']} fits: version {weights['version']}, trained on {weights['seen']:,} images")
