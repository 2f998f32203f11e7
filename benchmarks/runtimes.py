"""The general runtimes, each on a bare network in float32, set up once for latency and once for throughput.

Each gives a function from a list of [1, C, H, W] arrays to the outputs for the last of them, or None if it cannot load
the network.
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from yolo_engine.runtimes.native.cores import cores


def _in_turn(infer):
    return lambda blobs: [infer(blob) for blob in blobs][-1]


def _side_by_side(infer):
    """An image for each core. `infer` must use one thread, and release the GIL."""
    pool = ThreadPoolExecutor(cores())
    return lambda blobs: list(pool.map(infer, blobs))[-1]


def onnxruntime(path, streamed):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if streamed else cores()
    session = onnxruntime.InferenceSession(path, options)
    return (_side_by_side if streamed else _in_turn)(lambda blob: session.run(None, {"images": blob}))


def openvino(path, streamed):
    sys.modules["openvino.tools.ovc"] = None  # its converter, which sends telemetry when it is imported
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "THROUGHPUT" if streamed else "LATENCY"}
    model = openvino.Core().compile_model(path, "CPU", settings | ({"NUM_STREAMS": cores()} if streamed else {}))
    if not streamed:
        request = model.create_infer_request()
        return _in_turn(lambda blob: request.infer([blob], share_inputs=True, share_outputs=True).to_tuple())
    queue = openvino.AsyncInferQueue(model, 2 * cores())

    def run(blobs):
        for blob in blobs:
            last = queue.get_idle_request_id()
            queue.start_async([blob], share_inputs=True)
        queue.wait_all()
        return [tensor.data for tensor in queue[last].output_tensors]

    return run


def ncnn(path, streamed):
    import ncnn

    param, weights = (path.with_suffix(f".ncnn.{suffix}") for suffix in ("param", "bin"))
    if not param.exists():
        converter = Path(sys.executable).with_name("pnnx")
        subprocess.run([converter, path.name, "fp16=0"], cwd=path.parent, capture_output=True, check=True)
        param.write_text(param.read_text().replace("=-inf", "=-1.0e30"))  # which ncnn cannot parse
    net = ncnn.Net()
    net.opt.num_threads = 1 if streamed else cores()
    for option in ("fp16_arithmetic", "fp16_packed", "fp16_storage", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(param)) or net.load_model(str(weights)):
        return None
    names = sorted(set(re.findall(r"\bout\d+\b", param.read_text())))

    def infer(blob):
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(blob[0]))
            return [np.array(extractor.extract(name)[1])[None] for name in names]

    return (_side_by_side if streamed else _in_turn)(infer)


RUNTIMES = {"openvino": openvino, "onnxruntime": onnxruntime, "ncnn": ncnn}
