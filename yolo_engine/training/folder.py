"""The folder of one run: which files it holds, and who may write there."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from yolo_engine import run_files
from yolo_engine.errors import InputError


@dataclass(frozen=True)
class RunFolder:
    """Paths of a run's files. With a `prefix` on each name, runs share a folder, as in Darknet's `backup`."""

    path: Path
    prefix: str = ""

    @classmethod
    def default(cls, name: str, resume: bool) -> RunFolder:
        """The first of runs/NAME, runs/NAME-2, ... that holds no run or, to resume, the one before it."""
        folders = (cls(Path("runs", f"{name}-{number}" if number > 1 else name)) for number in itertools.count(1))
        latest = None
        while (folder := next(folders)).results():
            latest = folder
        return latest if resume and latest else folder

    @property
    def checkpoint(self) -> Path:
        return self.path / f"{self.prefix}checkpoint.safetensors"

    @property
    def last(self) -> Path:
        return self.path / f"{self.prefix}last.weights"

    @property
    def best(self) -> Path:
        return self.path / f"{self.prefix}{run_files.BEST}"

    @property
    def cfg(self) -> Path:
        return self.path / f"{self.prefix}{run_files.CFG}"

    @property
    def names(self) -> Path:
        return self.path / f"{self.prefix}{run_files.NAMES}"

    @property
    def splits(self) -> Path:
        return self.path / f"{self.prefix}{run_files.SPLITS}"

    @property
    def metrics(self) -> Path:
        return self.path / f"{self.prefix}metrics.csv"

    @property
    def chart(self) -> Path:
        return self.path / f"{self.prefix}chart.png"

    @property
    def batch(self) -> Path:
        return self.path / f"{self.prefix}batch.jpg"

    @property
    def final(self) -> Path:
        """Darknet's name for the weights of a finished run. Only `detector train` writes it."""
        return self.path / f"{self.prefix}final.weights"

    @property
    def how_to_resume(self) -> str:
        return f"give {self.last} as WEIGHTS" if self.prefix else "add --resume"

    @property
    def how_to_move(self) -> str:
        return "set another backup folder in the .data file" if self.prefix else "choose another --out"

    def results(self) -> list[Path]:
        """The files of a run that are already here."""
        files = (self.checkpoint, self.last, self.best, self.final, self.metrics, self.chart, self.batch)
        return [file for file in (*files, self.cfg, self.names, self.splits) if file.exists()]

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Hold the folder against other runs. Refuse if training here would destroy earlier results."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a folder; {self.how_to_move}")
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock_file = self.path / f".{self.prefix}lock"
        try:
            lock = FileLock(lock_file).acquire(blocking=False)  # freed even if we are killed
        except Timeout:
            raise InputError(f"{self.path} is in use by a running training; {self.how_to_move}") from None
        with lock:
            resumable = self.checkpoint.exists()
            if (found := self.results()) and not (resume and resumable):
                advice = (
                    f"{self.how_to_resume} to continue that run, or" if resumable else "with no checkpoint to resume,"
                )
                raise InputError(f"{self.path} already holds {found[0].name}; {advice} {self.how_to_move}")
            if resumable and not self.prefix:  # in a shared folder, a draft may be another run's
                for draft in self.path.glob(f".{'[0-9a-f]' * 12}.part.*"):  # of `atomic_path`, left by a kill
                    draft.unlink()
            try:
                yield
            finally:
                if made and not self.results():  # a run that was refused leaves nothing
                    with suppress(OSError):
                        lock_file.unlink()
                        for folder in made:
                            folder.rmdir()
