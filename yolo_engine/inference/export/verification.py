"""Holds an ONNX file, run by ONNX Runtime, to our own network and kernels."""

import os
from pathlib import Path

import numpy as np
import torch

from yolo_engine import ops
from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.media.images import SAMPLE, read_image
from yolo_engine.nn import Network

TOLERANCE = 1e-3
_CANDIDATES = 100  # of each image, the best, that must be among the rows


def verify(path: Path, network: Network, form: str, conf: float, iou: float, dynamic: bool) -> float:
    """Return the largest difference, on the sample photograph and on noise. Raises `InputError` if it is too large."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its maker, from the moment it is imported
    import onnxruntime

    architecture = network.architecture
    images = np.random.default_rng(0).random((3, *architecture.input), np.float32)
    if architecture.input.channels <= 4 and architecture.input.channels != 2:
        images[0] = ops.preprocess([read_image(SAMPLE, architecture.input.channels)], architecture.input_size)[0]
    try:
        session, differences = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), []
    except Exception as error:  # its errors have no narrower class in common
        raise InputError(f"ONNX Runtime refuses the export of {architecture.path}: {error}") from None
    for batch in (images[:1], images[1:] if dynamic else images[1:2]):
        with torch.inference_mode():
            raw = [output.numpy() for output in network(torch.from_numpy(batch))]
        outputs = session.run(None, {"images": batch})
        if form == "raw":
            differences += [_relative(theirs, ours) for theirs, ours in zip(outputs, raw, strict=True)]
        else:
            differences.append(_rows_difference(outputs[-1], raw, architecture))
        if form == "nms":
            _check_suppression(outputs[0], outputs[1], conf, iou, architecture.diou_beta)
    if not (largest := float(np.max(differences))) <= TOLERANCE:
        raise InputError(f"the ONNX form of {architecture.path} differs from ours by {largest:.2g}; nothing is written")
    return largest


def _relative(theirs: np.ndarray, ours: np.ndarray) -> float:
    return np.abs(theirs - ours).max() / max(1, np.abs(ours).max()) if theirs.shape == ours.shape else np.inf


def _corners(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], -1)


def _rows_difference(rows: np.ndarray, raw: list[np.ndarray], architecture: Architecture) -> float:
    """How far each of our best candidates lies from the nearest row, in fractions of the input and in score."""
    size, differences = architecture.input_size, [0.0 if all(np.isfinite(output).all() for output in raw) else np.nan]
    ours = ops.postprocess(raw, architecture.heads, size, conf=0, iou=1, clip=False, max_detections=_CANDIDATES)
    for index, theirs in enumerate(rows):
        corners = _corners(theirs)
        for box, score, class_id in zip(*ours.image(index), strict=True):
            wanted = np.append(box / np.tile(size, 2), score)
            gaps = np.abs(np.column_stack([corners, theirs[:, 5 + class_id]]) - wanted).max(1)
            differences.append(np.nanmin(gaps) / max(1, np.abs(wanted).max()))
    return float(np.max(differences))


def _check_suppression(
    detections: np.ndarray, rows: np.ndarray, conf: float, iou: float, diou_beta: float | None
) -> None:
    """Our NMS on the file's own rows must keep the same scores. One in a hundred may round across the threshold."""
    for index, image_rows in enumerate(rows):
        places, class_ids = np.nonzero(image_rows[:, 5:] > np.float32(conf))
        scores = image_rows[places, 5 + class_ids]
        ours = scores[ops.batched_nms(_corners(image_rows[places]), scores, class_ids, iou, diou_beta=diou_beta)]
        theirs = detections[detections[:, 0] == index, 5]
        if max(abs(len(ours) - len(theirs)), len(np.setxor1d(ours, theirs))) > len(ours) // 100:
            raise InputError(f"NMS in the ONNX file keeps {len(theirs)} boxes and ours {len(ours)}; nothing is written")
