"""The loop around a trainer: step, validate, save, report."""

import threading
import time
from dataclasses import dataclass
from datetime import timedelta

import torch

from yolo_engine.errors import InputError, notice
from yolo_engine.evaluation import evaluate
from yolo_engine.inference import Detector
from yolo_engine.progress import progress_bar
from yolo_engine.signals import on_stop
from yolo_engine.training.checkpoint import RunState, write_checkpoint
from yolo_engine.training.data import RunData
from yolo_engine.training.folder import RunFolder
from yolo_engine.training.history import History
from yolo_engine.training.preview import save_preview
from yolo_engine.training.trainer import Diverged, Trainer

SAVE_SECONDS = 60
REPORT_SECONDS = 30  # between lines of progress, where no terminal shows a bar
PREVIEW_IMAGES = 16


@dataclass(frozen=True)
class Outcome:
    """Where a run stands when `train` returns."""

    folder: RunFolder
    state: RunState
    max_batches: int
    interrupted: bool
    unreadable: int  # images that were skipped


class Loop:
    """The loop around a trainer. Every process steps; only the leader validates, reports and writes."""

    def __init__(
        self,
        trainer: Trainer,
        state: RunState,
        images: RunData,
        folder: RunFolder,
        val_every: int | None,
        until: int | None,
    ) -> None:
        self.trainer, self.state, self.images, self.folder = trainer, state, images, folder
        self.team, self.recipe = trainer.team, trainer.recipe
        self.end = min(until or self.recipe.max_batches, self.recipe.max_batches)
        four_epochs = 4 * len(images.training) // self.recipe.batch
        self.val_every = val_every or max(100, min(four_epochs, self.recipe.max_batches // 10))
        self.history = History(folder.metrics)
        self.unreadable: set[str] = set()
        self.first_step = self.saved_step = state.step
        self.started = self.saved_at = self.reported_at = time.monotonic()
        self.recent: list[float] = []  # losses since the last report

    def complete(self) -> Outcome:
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
                f"{self.saved_step}; lower learning_rate or raise burn_in in the cfg, then {self.folder.how_to_resume}"
            ) from None
        except torch.OutOfMemoryError:
            raise InputError(
                f"{self.team.device} ran out of memory at step {self.state.step}; raise subdivisions in the cfg, "
                f"now {self.recipe.subdivisions}, then {self.folder.how_to_resume}"
            ) from None
        finally:
            if self.team.leads:
                self.history.draw(self.folder.chart)
        unreadable = self.team.total(len(self.trainer.loader.unreadable) + len(self.unreadable))
        return Outcome(self.folder, self.state, self.recipe.max_batches, interrupted, unreadable)

    def _open(self) -> None:
        trainer, recipe = self.trainer, self.recipe
        self._save()
        self.history.rewind(self.state.step)
        if not self.folder.batch.exists():
            batch = trainer.loader.load(range(PREVIEW_IMAGES), recipe.size(1, self.state.seed))
            save_preview(batch, self.images.names, self.folder.batch)
        learning = sum(parameter.numel() for parameter in trainer.optimizer.parameters.values())
        notice(
            f"Training {learning:,} parameters on {len(self.images.training):,} images for {recipe.max_batches:,} "
            f"steps of {recipe.batch} ({recipe.optimizer.kind}, {self.team}), into {self.folder.path}"
        )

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
                if stopping and self.state.step < self.end:
                    return True
        return False

    def _after_step(self, parts: dict[str, float], seconds: float, stopping: bool, quiet: bool) -> None:
        step, loss = self.state.step, sum(parts.values())
        due = step % self.val_every == 0 or step == self.recipe.max_batches
        score = self._validate() if due else None
        self.history.add(
            step, {"rate": self.recipe.rate(step), "loss": loss, **parts, "map": score, "seconds": seconds}
        )
        self.recent.append(loss)
        if due or stopping or step == self.end or time.monotonic() - self.saved_at > SAVE_SECONDS:
            self._save()
        if due and step < self.end:
            self.history.draw(self.folder.chart)
        if due or (not quiet and time.monotonic() - self.reported_at > REPORT_SECONDS):
            self._report(score)

    def _validate(self) -> float | None:
        """Measure mAP, and keep the weights if they are the best so far."""
        if self.images.validation is None:
            return None
        self.trainer.check_weights()
        with self.trainer.average.applied():
            detector = Detector.from_network(self.trainer.network, names=self.images.names)
            score = evaluate(detector, self.images.validation, "voc", on_error=self._skip).map
            if self.state.best_map is None or score >= self.state.best_map:
                self.state.best_map, self.state.best_step = score, self.state.step
                self.trainer.network.save_weights(self.folder.best)
        return score

    def _skip(self, source: object, error: InputError) -> None:
        if str(source) not in self.unreadable:
            self.unreadable.add(str(source))
            notice(f"skipped {error}")

    def _save(self) -> None:
        """The checkpoint comes first: a folder that holds any result can be resumed, which writes the weights again."""
        self.trainer.check_weights()
        self.state.scaler = self.trainer.scaler.state_dict()
        write_checkpoint(self.folder.checkpoint, self.state, self.trainer.state())
        with self.trainer.average.applied():
            self.trainer.network.save_weights(self.folder.last)
            if self.state.best_map is None:
                self.trainer.network.save_weights(self.folder.best)
        self.saved_step, self.saved_at = self.state.step, time.monotonic()

    def _report(self, score: float | None) -> None:
        step, self.reported_at = self.state.step, time.monotonic()
        pace = (self.reported_at - self.started) / (step - self.first_step)
        measured = "" if score is None else f", mAP {score:.4f} (best {self.state.best_map:.4f})"
        notice(
            f"step {step}/{self.recipe.max_batches}: loss {sum(self.recent) / len(self.recent):.3f}{measured}, "
            f"{self.recipe.batch / pace:.1f} images/s, {timedelta(seconds=round(pace * (self.end - step)))} left"
        )
        self.recent.clear()
