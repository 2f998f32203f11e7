"""The folder of one run: which files it holds, and who may write there."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from yolo_engine.errors import InputError


@dataclass(frozen=True)
class RunFolder:
    """Paths of a run's files."""

    path: Path

    @classmethod
    def default(cls, name: str, resume: bool) -> "RunFolder":
        """The first of runs/NAME, runs/NAME-2, ... that holds no run or, to resume, the one before it."""
        folders = (cls(Path("runs", f"{name}-{number}" if number > 1 else name)) for number in itertools.count(1))
        latest = None
        while (folder := next(folders)).results():
            latest = folder
        return latest if resume and latest else folder

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def last(self) -> Path:
        return self.path / "last.weights"

    @property
    def best(self) -> Path:
        return self.path / "best.weights"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def chart(self) -> Path:
        return self.path / "chart.png"

    @property
    def batch(self) -> Path:
        return self.path / "batch.jpg"

    def results(self) -> list[Path]:
        """The files of a run that are already here."""
        files = (self.checkpoint, self.last, self.best, self.metrics, self.chart, self.batch)
        return [file for file in files if file.exists()]

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Hold the folder against other runs. Refuse if training here would destroy earlier results."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; --out takes a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)  # the system frees it if we are killed
        except Timeout:
            raise InputError(f"{self.path} is in use by a running training; choose another --out") from None
        with lock:
            resumable = self.checkpoint.exists()
            if (found := self.results()) and not (resume and resumable):
                advice = "add --resume to continue that run, or " if resumable else "with no checkpoint to resume, "
                raise InputError(f"{self.path} already holds {found[0].name}; {advice}choose another --out")
            if resumable:
                for draft in self.path.glob(f".{'[0-9a-f]' * 12}.part.*"):  # of `atomic_path`, left by a kill
                    draft.unlink()
            yield
