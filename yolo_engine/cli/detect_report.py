"""What `detect` prints and writes as the results come in."""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from yolo_engine.cli.common import json_writer
from yolo_engine.cli.json_target import check_json_target
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike
from yolo_engine.inference import outputs
from yolo_engine.inference.detections import Detections
from yolo_engine.inference.shards import Outcome
from yolo_engine.media.gallery import Gallery
from yolo_engine.media.images import SAMPLE
from yolo_engine.media.sources import Source, is_video


@dataclass
class Report:
    """The outputs that need only boxes, and so can be written by one process for all."""

    sources: Sequence[Source]
    json_target: str | None = None
    result_json: Path | None = None
    labels: Path | None = None  # a folder
    save_labels: bool = False  # with the images

    def __post_init__(self) -> None:
        """Refuse now what would fail, or lose something, after a long run."""
        files = [Path(target) for target in (self.json_target, self.result_json) if target and target != "-"]
        for file in files:
            check_json_target(file)
        if str(self.result_json) == "-":
            raise InputError("--result-json takes the name of a file; for standard output, use --json -")
        if len({file.resolve() for file in files}) < len(files):
            raise InputError("--json and --result-json name one file; give each its own")
        if self.labels and self.save_labels:
            raise InputError("give either --labels, for a folder, or --save-labels, to keep them with the images")
        if (self.labels or self.save_labels) and SAMPLE in self.sources:
            raise InputError("labels are for your own images; name them, as in `detect CFG photos --labels DIR`")
        if (self.labels or self.save_labels) and all(map(is_video, self.sources)):
            raise InputError("label files belong to still images; for a video, use --json")
        self._folder = Gallery(self.labels, self.sources) if self.labels else None
        self.skipped = self._done = self._frames = self._labelled = self._kept = 0

    def write(
        self, results: Iterable[tuple[Source, Outcome]], inputs: Sequence[PathLike], stop: threading.Event
    ) -> None:
        """Take in all `results`. After Ctrl-C, close the files on what has come so far and raise again."""
        interruption, began = None, time.monotonic()
        inputs = [*inputs, *(source for source in self.sources if isinstance(source, Path))]
        with ExitStack() as stack:
            lines = stack.enter_context(json_writer(self.json_target, inputs)) if self.json_target else None
            add = stack.enter_context(outputs.result_json(self.result_json, inputs)) if self.result_json else None
            try:
                for source, outcome in results:
                    if isinstance(outcome, InputError):
                        self._skip(outcome)
                        continue
                    found = outcome.clipped()
                    if lines:
                        lines.write(json.dumps(found.to_json(), allow_nan=False) + "\n")
                        lines.flush()
                    if add:
                        add(outcome)  # Darknet's boxes are not clipped
                    if self.json_target != "-" and (len(found) or found.time is None):
                        print(found, flush=found.time is not None)
                    self._label(found, source)
                    self._done += 1
                    self._frames += found.time is not None
            except (KeyboardInterrupt, ConnectionError) as raised:  # the other processes hear Ctrl-C too
                if not (stop.is_set() and self._done):
                    raise
                interruption = raised
        self._sum_up(time.monotonic() - began)
        if interruption:
            raise interruption

    def _skip(self, error: InputError) -> None:
        self.skipped += 1
        if self.skipped == len(self.sources) and not self._done:
            raise error
        notice(f"skipped {error}")

    def _label(self, found: Detections, source: Source) -> None:
        if (self._folder or self.save_labels) and found.time is None:
            path = self._folder.mirror(source).with_suffix(".txt") if self._folder else None
            written = outputs.write_labels(found, path)
            self._labelled += written
            self._kept += not written

    def _sum_up(self, seconds: float) -> None:
        if self._frames:
            notice(f"{self._done} frames in {seconds:.1f} s, {self._done / max(seconds, 1e-3):.1f} a second")
        if self._labelled or self._kept:
            kept = f"; {self._kept} existed already and were left as they are" if self._kept else ""
            notice(f"wrote {self._labelled} label file(s){kept}")
        if self.skipped:
            notice(f"{self.skipped} of {len(self.sources)} sources could not be read in full")
