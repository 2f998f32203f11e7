"""Writing an ONNX file that says how it is to be used."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import onnx
import torch

from yolo_engine import zoo
from yolo_engine.darknet import Architecture
from yolo_engine.defaults import CONF, IOU
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.inference.export.decoding import Decoded
from yolo_engine.inference.export.suppression import append_nms
from yolo_engine.inference.export.verification import verify
from yolo_engine.inference.names import Names, class_names
from yolo_engine.nn import Network
from yolo_engine.ops.types import Size
from yolo_engine.runtimes.base import Selection, both_sides
from yolo_engine.writing import Kind, output_path

FORMS = ("raw", "decoded", "nms")
OPSET = 18
MAX_BYTES = 2000 << 20  # one protobuf message holds 2 GiB
_ONNX = Kind("An ONNX model", rb"\A\x08[\x01-\x20]")  # it opens with the version of its format


def export_onnx(
    cfg: PathLike,
    out: PathLike,
    weights: PathLike | None = None,
    *,
    form: str | None = None,
    names: Names | None = None,
    size: int | Size | None = None,
    dynamic: bool = True,
    conf: float = CONF,
    iou: float = IOU,
) -> dict[str, object]:
    """Write `out` only if ONNX Runtime gives our answers with it. Returns its metadata, and the largest difference.

    `form` is one of `FORMS`: by default "decoded", or "raw" for a network with no head. `conf` and `iou` are for "nms".
    """
    if not find_spec("onnxruntime"):
        raise InputError("export needs Python 3.14 for now: onnxruntime, which checks the file, has no build for 3.15")
    architecture = zoo.find_architecture(cfg, weights, both_sides(size))
    if architecture.tree:
        raise InputError(
            f"{architecture.path} has a class tree, and export is not supported for class trees (YOLO9000)"
        )
    form = form or ("decoded" if architecture.heads else "raw")
    if form not in (FORMS if architecture.heads else FORMS[:1]):
        raise InputError(f"form is {', '.join(FORMS)}, or only raw for a cfg with no detection head; not {form!r}")
    if architecture.payload_bytes > MAX_BYTES:
        raise InputError(f"{architecture.path} has more weights than the {MAX_BYTES >> 20} MiB that an ONNX file holds")
    Selection(conf, iou)
    listed = zoo.find_names(architecture, weights) if names is None else names
    metadata = _metadata(architecture, listed, form, conf, iou)
    weights = zoo.find_weights(architecture) if weights is None else weights
    inputs = [architecture.path, weights, *([listed] if isinstance(listed, str | Path) else [])]
    with output_path(out, _ONNX, inputs) as draft:
        network = Network(architecture, weights).fuse()
        model = _convert(network, form, dynamic)
        if form == "nms":
            append_nms(model, conf, iou, architecture.diou_beta)
        onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        draft.write_bytes(model.SerializeToString())
        del model
        return metadata | {"difference": verify(draft, network, form, conf, iou, dynamic)}


def _metadata(architecture: Architecture, names: Names | None, form: str, conf: float, iou: float) -> dict[str, object]:
    shape = architecture.input
    preprocessing = {
        "width": shape.width,
        "height": shape.height,
        "channels": {1: "grey", 3: "RGB", 4: "RGBA"}.get(shape.channels, shape.channels),
        "layout": "NCHW",
        "divide_by": 255,
        "fit": "letterbox" if architecture.letterbox else "stretch",
        "letterbox_fill": 0.5,
        "resize": "bilinear, corners aligned",
    }
    metadata: dict[str, object] = {"form": form, "preprocessing": preprocessing}
    if architecture.heads:
        metadata["names"] = class_names(architecture, names)
        metadata["nms"] = {"conf": conf, "iou": iou, "diou_beta": architecture.diou_beta}
    return metadata


def _convert(network: Network, form: str, dynamic: bool) -> onnx.ModelProto:
    heads = [f"layer{layer.index}" for layer in network.architecture.head_layers] or ["output"]
    example = torch.zeros(2 if dynamic else 1, *network.architecture.input)  # torch takes a batch of 1 for fixed
    with _quiet():
        traced = torch.export.export(
            network if form == "raw" else Decoded(network).eval(),
            (example,),
            dynamic_shapes=({0: torch.export.Dim("batch", max=2**16)},) if dynamic else None,
        )
        _activate_out_of_place(traced.graph_module)
        program = torch.onnx.export(
            traced,
            input_names=["images"],
            output_names=heads if form == "raw" else ["rows"],
            dynamic_shapes=({0: "batch"},) if dynamic else None,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # stack traces, which hold the paths of this machine
    return model


def _activate_out_of_place(module: torch.fx.GraphModule) -> None:
    """torch has no ONNX operator for an in-place activation, and takes each apart, slowly, into primitive ones.

    Nothing reads an activation's input afterwards, so the usual form gives the same.
    """
    for name in ("elu", "hardtanh", "leaky_relu", "mish", "relu", "relu6", "sigmoid", "silu", "tanh"):
        for node in module.graph.find_nodes(op="call_function", target=getattr(torch.ops.aten, f"{name}_").default):
            node.target = getattr(torch.ops.aten, name).default
    module.recompile()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own insides, and `verify` judges the result."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        log.setLevel(level)
