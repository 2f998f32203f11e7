"""What became of each detection and each object at one threshold, and which classes were confused."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from yolo_engine import ops
from yolo_engine.evaluation import matching
from yolo_engine.evaluation.matching import Found, LabelledBoxes, Overlaps

_SURE = 0.5  # the least score at which a detection may be trusted over the labels
_VERY_SURE = 0.9  # the least for a class that has no hits to go by
_UNLABELLED = 0.3  # the most that a label of its class then overlaps it


@dataclass(frozen=True, eq=False)
class Matches:
    """All the images' detections and labelled boxes, each in the order of the images, and how they were judged."""

    found: Found
    found_images: np.ndarray  # [N]
    labelled: LabelledBoxes
    labelled_images: np.ndarray  # [M]
    overlaps: Overlaps
    hits: np.ndarray  # [N] bool
    counted: np.ndarray  # [N] bool: not excused by a difficult or crowd object
    iou_threshold: float


@dataclass(frozen=True, eq=False)
class Mistakes:
    """The `matches` as they stand when only scores above `conf` are kept. Each mask is over all their rows."""

    matches: Matches
    conf: float

    @cached_property
    def hits(self) -> np.ndarray:
        """[N]"""
        return self.matches.hits & (self.matches.found.scores > self.conf)

    @cached_property
    def false_alarms(self) -> np.ndarray:
        """[N]"""
        return self.matches.counted & ~self.matches.hits & (self.matches.found.scores > self.conf)

    @cached_property
    def misses(self) -> np.ndarray:
        """[M]"""
        missed = ~self.matches.labelled.ignored
        missed[self.matches.overlaps.truth[self.hits]] = False
        return missed

    @cached_property
    def mistaken_for(self) -> np.ndarray:
        """[N] the missed object of another class that each false alarm lies on, or -1. The surest chooses first."""
        matches, taken = self.matches, np.full(len(self.hits), -1)
        rows = np.flatnonzero(self.false_alarms & (matches.overlaps.any >= matches.iou_threshold))
        missed = np.flatnonzero(self.misses)
        images, missed_images = matches.found_images[rows], matches.labelled_images[missed]
        both = np.intersect1d(images, missed_images)
        spans = (np.searchsorted(column, both + past) for column in (images, missed_images) for past in (0, 1))
        for start, end, first, last in np.column_stack(list(spans)).tolist():
            own, objects = rows[start:end], missed[first:last]
            own = own[np.argsort(-matches.found.scores[own], kind="stable")]
            step = max(matching.PAIRS_AT_ONCE // len(objects), 1)
            free = np.ones(len(objects), bool)
            for part in (own[place : place + step] for place in range(0, len(own), step)):
                iou = ops.box_iou(matches.found.boxes[part], matches.labelled.boxes[objects])
                iou *= matches.found.class_ids[part, None] != matches.labelled.class_ids[objects]
                for place in np.flatnonzero(iou.max(1) >= matches.iou_threshold).tolist():
                    if (left := iou[place] * free)[best := left.argmax()] >= matches.iou_threshold:
                        taken[part[place]], free[best] = objects[best], False
        return taken

    @cached_property
    def label_errors(self) -> np.ndarray:
        """[N] false alarms that more likely show a missing or wrong label.

        Such a detection is as sure as a quarter of its class's hits or more, and no label of its class is near. It
        lies on no object, or on one that the model did not find under the labelled class.
        """
        found, overlaps = self.matches.found, self.matches.overlaps
        likely = self.false_alarms & (found.scores >= _SURE) & (overlaps.own < _UNLABELLED)
        likely &= (overlaps.any < self.matches.iou_threshold) | (self.mistaken_for >= 0)
        hit_scores, hit_classes = found.scores[self.hits], found.class_ids[self.hits]
        usual = np.full(found.class_ids.max(initial=0) + 1, _VERY_SURE)
        for class_id in np.intersect1d(found.class_ids[likely], hit_classes).tolist():
            usual[class_id] = np.quantile(hit_scores[hit_classes == class_id], 0.25)
        return likely & (found.scores >= usual[found.class_ids])

    def confusions(self, background: int) -> tuple[np.ndarray, np.ndarray]:
        """The true and the found class of every hit, false alarm and miss. A confused pair is one entry."""
        found, labelled = self.matches.found.class_ids, self.matches.labelled.class_ids
        partners, unseen = self.mistaken_for[self.false_alarms], self.misses.copy()
        unseen[partners[partners >= 0]] = False
        true = found[self.hits], np.where(partners >= 0, labelled[partners], background), labelled[unseen]
        said = found[self.hits], found[self.false_alarms], np.full(unseen.sum(), background)
        return np.concatenate(true), np.concatenate(said)
