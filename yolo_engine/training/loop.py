"""The loop around a trainer: step, validate, save, report."""

import math
import threading
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch

from yolo_engine.data.run_splits import RunSplits
from yolo_engine.errors import InputError, notice, without_notices
from yolo_engine.evaluation import evaluate
from yolo_engine.files import atomic_path, draft_beside, read_text
from yolo_engine.inference import Detector
from yolo_engine.progress import progress_bar
from yolo_engine.signals import on_stop
from yolo_engine.training.checkpoint import RunState, write_checkpoint
from yolo_engine.training.data import RunData
from yolo_engine.training.folder import RunFolder
from yolo_engine.training.history import History
from yolo_engine.training.options import Options, Progress
from yolo_engine.training.preview import save_preview
from yolo_engine.training.trainer import Diverged, Trainer

SAVE_SECONDS = 60
SAVE_SHARE = 0.02  # of the time, at most, goes to saving
QUICK_SAVE_SECONDS = 0.5  # a save that takes less than this is never put off
REPORT_SECONDS = 30  # between lines of progress, where no terminal shows a bar
PREVIEW_IMAGES = 16


@dataclass(frozen=True)
class Run:
    """Where a run stands when `train` returns."""

    files: RunFolder
    step: int
    max_batches: int
    best_map: float | None  # None with no validation split
    best_step: int | None
    stopped_early: bool  # for want of a better mAP
    interrupted: bool
    unreadable: int  # images that were skipped
    leads: bool  # under torchrun only the leader has measured mAP

    @property
    def folder(self) -> Path:
        """It stands for the model, as in `Detector(run.folder)`."""
        return self.files.path

    @property
    def best(self) -> Path:
        return self.files.best

    @property
    def last(self) -> Path:
        return self.files.last


class Loop:
    """The loop around a trainer. Every process steps; only the leader validates, reports and writes."""

    def __init__(self, trainer: Trainer, state: RunState, images: RunData, folder: RunFolder, options: Options) -> None:
        self.trainer, self.state, self.images, self.folder, self.options = trainer, state, images, folder, options
        self.team, self.recipe = trainer.team, trainer.recipe
        self.end = min(options.until or self.recipe.max_batches, self.recipe.max_batches)
        self.epoch_steps = len(images.training) / self.recipe.batch
        usual = max(100, min(int(4 * self.epoch_steps), self.recipe.max_batches // 10))
        self.val_every = options.val_every or (min(usual, math.ceil(self.epoch_steps)) if options.patience else usual)
        self.save_seconds, self.stopped_early = 0.0, False
        self.history = History(folder.metrics)
        self.unreadable: set[str] = set()
        self.first_step = self.saved_step = state.step
        self.started = self.saved_at = self.reported_at = time.monotonic()
        self.recent: list[float] = []  # losses since the last report

    def complete(self) -> Run:
        """Train to the end. A signal stops it once the step is saved, and a second one at once."""
        stop = threading.Event()
        try:
            with on_stop(lambda _: stop.set(), once=True):
                if self.team.leads:
                    self._open()
                interrupted = self._loop(stop)
        except Diverged as error:
            raise InputError(
                f"training diverged at step {self.state.step}: {error}. {self.folder.path} keeps step "
                f"{self.saved_step}; lower learning_rate or raise burn_in in {self._cfg_to_edit}, "
                f"then {self.folder.how_to_resume}"
            ) from None
        except torch.OutOfMemoryError:
            raise InputError(
                f"{self.team.device} ran out of memory at step {self.state.step}; raise subdivisions in "
                f"{self._cfg_to_edit}, now {self.recipe.subdivisions}, then {self.folder.how_to_resume}"
            ) from None
        finally:
            if self.team.leads:
                self.history.draw(self.folder.chart)
        unreadable = self.team.total(len(self.trainer.loader.unreadable) + len(self.unreadable))
        return Run(
            files=self.folder,
            step=self.state.step,
            max_batches=self.recipe.max_batches,
            best_map=self.state.best_map,
            best_step=self.state.best_step,
            stopped_early=self.stopped_early,
            interrupted=interrupted,
            unreadable=unreadable,
            leads=self.team.leads,
        )

    @property
    def _cfg_to_edit(self) -> Path | str:
        return "the cfg" if self.state.source == self.state.cfg else self.folder.cfg

    def _open(self) -> None:
        trainer, recipe = self.trainer, self.recipe
        if self.folder.checkpoint.exists():  # so that a kill never leaves the run's cfg behind its checkpoint's
            self._describe()
        self._save()
        self._describe()
        self.history.rewind(self.state.step)
        if not self.folder.batch.exists():
            batch = trainer.loader.load(range(PREVIEW_IMAGES), recipe.size(1, self.state.seed))
            save_preview(batch, self.images.names, self.folder.batch)
        learning = sum(parameter.numel() for parameter in trainer.optimizer.parameters.values())
        notice(
            f"Training {learning:,} parameters on {len(self.images.training):,} images for {recipe.max_batches:,} "
            f"steps of {recipe.batch} ({recipe.optimizer.kind}, {self.team}), into {self.folder.path}"
        )

    def _describe(self) -> None:
        """Write the files by which the folder stands for the model. Names and splits never change."""
        folder, images, texts = self.folder, self.images, {}
        if not (folder.prefix or (folder.cfg.is_file() and read_text(folder.cfg, errors="replace") == self.state.cfg)):
            texts[folder.cfg] = self.state.cfg
        if not folder.names.exists():
            texts[folder.names] = "".join(f"{name}\n" for name in images.names)
        if not folder.splits.exists():
            texts[folder.splits] = RunSplits.of(images.training, images.validation, bool(images.held_out)).to_text()
        for path, text in texts.items():
            with atomic_path(path) as draft:
                draft.write_text(text, encoding="utf-8")

    def _loop(self, stop: threading.Event) -> bool:
        """Returns whether it was interrupted."""
        bar = progress_bar()
        bar.disable |= not self.team.leads
        with bar:
            task = bar.add_task("Training", total=self.end, completed=self.state.step)
            while self.state.step < self.end:
                self.state.step += 1
                began = time.perf_counter()
                parts = self.trainer.step(self.state.step)
                stopping = bool(self.team.total(stop.is_set()))
                if self.team.leads:
                    self._after_step(parts, time.perf_counter() - began, stopping, quiet=not bar.disable)
                    bar.update(task, advance=1, description=f"Training, loss {sum(parts.values()):7.2f}")
                if self.options.patience and self.team.total(self.stopped_early):
                    self.stopped_early = True
                    break
                if stopping and self.state.step < self.end:
                    return True
        return False

    def _after_step(self, parts: dict[str, float], seconds: float, stopping: bool, quiet: bool) -> None:
        step, loss = self.state.step, sum(parts.values())
        due = step % self.val_every == 0 or step == self.recipe.max_batches
        score = self._validate() if due else None
        rate = self.recipe.rate(step)
        self.history.add(step, {"rate": rate, "loss": loss, **parts, "map": score, "seconds": seconds})
        self.recent.append(loss)
        if due and self.options.patience and step < self.recipe.max_batches:
            waited = step - (self.state.improved_step or self.state.best_step or 0)
            self.stopped_early = waited >= self.options.patience * self.epoch_steps
        if stopping or self.stopped_early or step == self.end or self._time_to_save(due):
            self._save()
        if due and step < self.end:
            self.history.draw(self.folder.chart)
        if due or (not quiet and time.monotonic() - self.reported_at > REPORT_SECONDS):
            self._report(score)
        if self.options.callback:
            self.options.callback(
                Progress(step, self.recipe.max_batches, step / self.epoch_steps, rate, loss, parts, score)
            )

    def _time_to_save(self, validated: bool) -> bool:
        elapsed = time.monotonic() - self.saved_at
        affordable = self.save_seconds < SAVE_SHARE * elapsed
        return (affordable or self.save_seconds < QUICK_SAVE_SECONDS) and (validated or elapsed > SAVE_SECONDS)

    def _validate(self) -> float | None:
        """Measure mAP, and keep the weights if they are the best so far."""
        if self.images.validation is None:
            return None
        self.trainer.check_weights()
        with self.trainer.average.applied():
            score = evaluate(self._detector(), self.images.validation, "voc", on_error=self._skip).map
            if self.state.best_map is None or score > self.state.best_map:
                self.state.improved_step = self.state.step
            if self.state.best_map is None or score >= self.state.best_map:
                self.state.best_map, self.state.best_step = score, self.state.step
                self.trainer.network.save_weights(self.folder.best)
        return score

    def _detector(self) -> Detector:
        """The network as it is now. On a CPU it goes through files, to reach the faster runtime that `eval` uses."""
        if self.team.device.type != "cpu":
            return Detector.from_network(self.trainer.network, names=self.images.names)
        with draft_beside(self.folder.cfg) as cfg, draft_beside(self.folder.best) as weights, without_notices():
            cfg.write_text(self.state.cfg, encoding="utf-8")
            self.trainer.network.save_weights(weights)
            return Detector(cfg, weights, names=self.images.names, device="cpu")

    def _skip(self, source: object, error: InputError) -> None:
        if str(source) not in self.unreadable:
            self.unreadable.add(str(source))
            notice(f"skipped {error}")

    def _save(self) -> None:
        """The checkpoint comes first: a folder that holds any result can be resumed, which writes the weights again."""
        began = time.monotonic()
        self.trainer.check_weights()
        self.state.scaler = self.trainer.scaler.state_dict()
        write_checkpoint(self.folder.checkpoint, self.state, self.trainer.state())
        with self.trainer.average.applied():
            self.trainer.network.save_weights(self.folder.last)
            if self.state.best_map is None:
                self.trainer.network.save_weights(self.folder.best)
        self.saved_step, self.saved_at = self.state.step, time.monotonic()
        self.save_seconds = self.saved_at - began

    def _report(self, score: float | None) -> None:
        step, self.reported_at = self.state.step, time.monotonic()
        pace = (self.reported_at - self.started) / (step - self.first_step)
        measured = "" if score is None else f", mAP {score:.4f} (best {self.state.best_map:.4f})"
        notice(
            f"step {step}/{self.recipe.max_batches}: loss {sum(self.recent) / len(self.recent):.3f}{measured}, "
            f"{self.recipe.batch / pace:.1f} images/s, {timedelta(seconds=round(pace * (self.end - step)))} left"
        )
        self.recent.clear()
