"""From a JPEG file to boxes as users of other runtimes do it, and those runtimes behind our own seam."""

import sys

import cv2
import numpy as np

from yolo_engine.nn import Network
from yolo_engine.runtimes.base import Runtime
from yolo_engine.runtimes.compiled import rewrites
from yolo_engine.runtimes.compiled.graph import count_readers, in_order
from yolo_engine.runtimes.compiled.model import Model, write_model
from yolo_engine.runtimes.compiled.runtime import cores
from yolo_engine.runtimes.compiled.tracing import trace


def opencv(cfg, weights):
    """A function from a blob to rows of x, y, width, height, objectness and scores."""
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    names = net.getUnconnectedOutLayersNames()

    def forward(blob):
        net.setInput(blob)
        return net.forward(names)

    return forward


def onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(path, options)
    return lambda blob: session.run(None, {"images": blob})


def openvino(path):
    sys.modules["openvino.tools.ovc"] = None  # its converter, which sends telemetry when it is imported
    import openvino

    request = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda blob: request.infer([blob], share_inputs=True, share_outputs=True).to_tuple()


def plain_ncnn(architecture, weights, path):
    """As ncnn's own converter leaves a network: batch norm folded and activations fused, and no more."""
    outputs, _ = trace(Network(architecture, weights).fuse(), np.zeros((1, *architecture.input), np.float32))
    readers = count_readers(outputs)
    for node in in_order(outputs):
        if len(node.inputs) == 1 and readers[node.inputs[0]] == 1:
            rewrites._fuse_activation(node, node.inputs[0])
    write_model(outputs, path)
    model = Model(path)
    return lambda blob: model.run(blob[0], cores())


class Behind(Runtime):
    """Another runtime between our kernels."""

    def __init__(self, architecture, forward):
        super().__init__(architecture, False)
        self.forward = forward


def numpy_rows(outputs, architecture, conf):
    """Rows as OpenCV gives them, decoded only where the objectness passes."""
    size, floor = np.float32([architecture.input.width, architecture.input.height]), np.log(conf / (1 - conf))
    for raw, head in zip(outputs, architecture.heads, strict=True):
        grid, raw = np.float32(raw.shape[:1:-1]), raw.reshape(head.slots, -1, *raw.shape[2:])
        slot, row, column = np.nonzero(raw[:, 4] > floor)
        values = raw[slot, :, row, column]
        rows = 1 / (1 + np.exp(-values))
        if head.softmax:
            terms = np.exp(values[:, 5:] - values[:, 5:].max(1, keepdims=True))
            rows[:, 5:] = terms / terms.sum(1, keepdims=True)
        rows[:, :2] = (np.column_stack([column, row]) + (rows[:, :2] - 0.5) * head.scale_x_y + 0.5) / grid
        rows[:, 2:4] = (
            np.exp(values[:, 2:4]) * np.float32(head.anchors)[slot] / (grid if head.anchors_in_cells else size)
        )
        rows[:, 5:] *= rows[:, 4:5]
        yield rows


def pipeline(rows_of, size, conf):
    """imread, blobFromImage, the network, a vectorised threshold and NMSBoxesBatched."""

    def detect(path):
        image = cv2.imread(str(path))
        blob = cv2.dnn.blobFromImage(image, 1 / 255, size, swapRB=True)
        rows = np.concatenate([part[part[:, 4] > conf] for part in rows_of(blob)])
        places, class_ids = np.nonzero(rows[:, 5:] > conf)
        boxes, scores = rows[places, :4] * np.tile(image.shape[1::-1], 2), rows[places, 5 + class_ids]
        boxes[:, :2] -= boxes[:, 2:] / 2
        kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores, class_ids.astype(np.int32), conf, 0.45))
        return boxes[kept], scores[kept], class_ids[kept]

    return detect
