"""Following objects from frame to frame. ByteTrack matches the boxes; this chooses its input and what is reported."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from edgefirst.tracker import ByteTrack

from yolo_engine import ops
from yolo_engine.inference import Detections
from yolo_engine.inference.tracks import Tracks
from yolo_engine.pipeline.counting import Line, Passage, checked_line, in_pixels
from yolo_engine.pipeline.reading import Item, Result
from yolo_engine.runtimes.base import Selection

_LOW_SCORE = 0.1  # ByteTrack's own floor
_SAME_OBJECT = 0.6  # the overlap above which boxes of two classes are one object; a rider and a bicycle overlap less
_MATCH = 0.15  # the least overlap with a track's predicted box
_LOST_SECONDS = 1.0
_PART_INSIDE, _PART_SCORE = 0.9, 0.5
_MOST_BOXES = 1000  # matching is quadratic, and takes 12 ms for so many


class Tracking:
    """A step that turns each frame's `Detections` into `Tracks`. The model must be run with `low_conf`."""

    def __init__(self, conf: float, lines: Iterable[str | Sequence[float]] = ()) -> None:
        self._conf, self._lines = Selection(conf).conf, [checked_line(line) for line in lines]
        self.low_conf = min(_LOW_SCORE, conf / 2)

    def __call__(self, items: Iterator[Item]) -> Iterator[Item]:
        position = None
        for item in items:
            if not isinstance(item, Result):
                yield item
            elif (found := item.found).time is None:
                yield replace(item, found=found[found.scores > self._conf])
            else:
                if item.position != position:
                    lines = [in_pixels(line, found.width, found.height) for line in self._lines]
                    position, tracker = item.position, Tracker(self._conf, lines)
                yield replace(item, found=tracker(found))


@dataclass(slots=True)
class _Track:
    passages: list[Passage]
    votes: Counter[int] = field(default_factory=Counter)  # by class, in thousandths of a score
    sure_frames: int = 0
    number: int = 0  # none until it is confirmed

    @property
    def class_id(self) -> int:
        return self.votes.most_common(1)[0][0]


class Tracker:
    """The objects of one video. Scores above `conf` in two frames confirm a track, and lower ones keep it going."""

    def __init__(self, conf: float, lines: Sequence[Line] = ()) -> None:
        self._conf, self._lines = conf, tuple(lines)
        # It is only told whether a box is sure, as 1 or 0. With its default `update`, it loses fast objects.
        self._matcher = ByteTrack(high_conf=0.5, iou=_MATCH, update=1.0, lifespan_ns=round(_LOST_SECONDS * 1e9))
        self._tracks: dict[str, _Track] = {}
        self._ended = Counter[tuple[int, str, int]]()  # the crossings of tracks that are gone
        self._numbers, self._needed = count(1), 1  # what is in the first frame is confirmed at once

    def __call__(self, found: Detections) -> Tracks:
        found = found[ops.nms(found.boxes, found.scores, _SAME_OBJECT)[:_MOST_BOXES]]
        boxes = found.clipped().boxes
        sure = (found.scores > self._conf) & ~_weak_parts(boxes, found.scores, found.class_ids)
        one_class, moment = np.zeros(len(found), np.uintp), max(0, round((found.time or 0) * 1e9))
        matches = self._matcher.update(boxes, sure.astype(np.float32), one_class, moment)
        shown: dict[int, _Track] = {}
        for row, match in enumerate(matches):
            if match is None:
                continue
            if (track := self._tracks.get(match.uuid)) is None:
                track = self._tracks[match.uuid] = _Track([Passage(line) for line in self._lines])
            track.votes[int(found.class_ids[row])] += round(1000 * float(found.scores[row]))
            track.sure_frames += bool(sure[row])
            for passage in track.passages:
                passage.follow(boxes[row].tolist())
            if track.number or track.sure_frames >= self._needed:
                track.number, shown[row] = track.number or next(self._numbers), track
        self._needed = 2
        alive = {active.info.uuid for active in self._matcher.get_active_tracks()}
        self._ended += _crossings(self._tracks.pop(key) for key in self._tracks.keys() - alive)
        crossings = self._ended + _crossings(self._tracks.values())
        voted = np.array([track.class_id for track in shown.values()], np.int64)
        return Tracks(
            **vars(replace(found[np.array(list(shown), int)], class_ids=voted)),
            track_ids=np.array([track.number for track in shown.values()], np.int64),
            lines=self._lines,
            crossings=[(*key, total) for key, total in sorted(crossings.items())],
        )


def _crossings(tracks: Iterable[_Track]) -> Counter[tuple[int, str, int]]:
    """By line, direction and class. A track's crossings follow its class as the vote changes."""
    totals = Counter[tuple[int, str, int]]()
    for track in tracks:
        for line, passage in enumerate(track.passages if track.number else ()):
            for direction, total in passage.crossings.items():
                totals[line, direction, track.class_id] += total
    return totals


def _weak_parts(boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Which boxes are doubtful and lie inside a better one of their class, as a car's bonnet does. Best come first."""
    overlaps, areas = ops.box_iou(boxes, boxes), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    inside = overlaps * (areas[:, None] + areas) > _PART_INSIDE * areas[:, None] * (1 + overlaps)
    return (scores < _PART_SCORE) & np.tril(inside & (class_ids[:, None] == class_ids), -1).any(1)
