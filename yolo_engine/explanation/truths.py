"""What training would make of an image's labels: the box that answers for each object, and the loss. It needs torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_engine import ops
from yolo_engine.data import class_list_for
from yolo_engine.data.classes import map_classes
from yolo_engine.data.formats.yolo_labels import read_label_file
from yolo_engine.errors import notice
from yolo_engine.explanation.stages import Explanation

_SEEN = 2**40  # images: past the warm-up rules of every loss


class Responsible(NamedTuple):
    """A box that is taught an object."""

    truth: int  # the object's row
    head: int
    column: int
    row: int
    box: int  # within its cell
    iou: float


@dataclass(frozen=True, eq=False)
class Truths:
    corners: np.ndarray  # [N, 4] fractions of the network's input
    class_ids: np.ndarray  # [N] in the model's numbering
    responsible: list[Responsible]
    losses: list[dict[str, float]]  # each head's terms

    def to_json(self, explanation: Explanation) -> dict[str, Any]:
        rows = zip(explanation.to_pixels(self.corners).tolist(), self.class_ids.tolist(), strict=True)
        objects: list[dict[str, Any]] = [
            {"box": box, "class_id": class_id, "name": explanation.detector.names[class_id], "responsible": []}
            for box, class_id in rows
        ]
        for truth, head, column, row, box, iou in self.responsible:
            objects[truth]["responsible"].append({"head": head, "cell": [column, row], "box": box, "iou": iou})
        return {"objects": objects, "loss": self.losses}


def match_labels(explanation: Explanation, label: Path) -> Truths:
    """Give a YOLO label file and the heads' raw inputs to the losses that training uses."""
    corners, class_ids = _read(label, explanation.detector.names)
    corners = explanation.to_input(corners.clip(0, 1)).astype(np.float32)

    import torch

    from yolo_engine.training.losses import TrueBoxes, head_loss
    from yolo_engine.training.losses.detection import DetectionLoss

    boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    truths = TrueBoxes(torch.zeros(len(boxes), dtype=torch.int64), torch.from_numpy(class_ids), torch.from_numpy(boxes))
    size, responsible, losses = explanation.detector.architecture.input_size, [], []
    for index, stages in enumerate(explanation.heads):
        loss, raw, predicted = head_loss(stages.layer), torch.tensor(stages.raw, dtype=torch.float32), stages.corners
        terms = (loss.terms if isinstance(loss, DetectionLoss) else loss)(raw, truths, size, _SEEN)
        losses.append({name: float(value) for name, value in terms.items()})
        for number, truth in zip(*(part.tolist() for part in loss.responsible(raw, truths, size, _SEEN)), strict=True):
            cell, box = divmod(number, stages.layer.head.slots)
            row, column = divmod(cell, stages.layer.grid[0])
            iou = ops.box_iou(predicted[box, row, column][None], corners[truth][None]).item()
            responsible.append(Responsible(truth, index, column, row, box, iou))
    return Truths(corners, class_ids, sorted(responsible), losses)


def _read(label: Path, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Class numbers are the model's, unless the file's dataset has a list of its own."""
    listed = class_list_for(label, label.absolute().parent.parent)
    labels = read_label_file(label, listed.names if listed else names)
    if not listed:
        return labels.boxes, labels.class_ids
    class_ids = map_classes(listed.names, names, listed.file, "the model", needed=())[labels.class_ids]
    if unknown := sorted({listed.names[class_id] for class_id in labels.class_ids[class_ids < 0]}):
        notice(f"{label}: leaving out the classes that the model lacks: {', '.join(unknown)}")
    return labels.boxes[class_ids >= 0], class_ids[class_ids >= 0].astype(np.int64)
