"""The training loop, for every task."""

import json
import math
import time
from collections.abc import Callable
from typing import Generic

from maskwright.errors import Interrupted, RunError
from maskwright.model.folder import Bundle
from maskwright.notices import log
from maskwright.training.checkpoints import Progress
from maskwright.training.display import announce_evaluation, progress_display
from maskwright.training.run_folder import RunFolder
from maskwright.training.settings import TrainSettings
from maskwright.training.signals import stop_requests
from maskwright.training.step import Stepper
from maskwright.training.task import Example, Metrics, Task

_MOST_EVALUATIONS = 20
# Evaluating a token costs a third of training on one, so this keeps evaluation near 5% of a run.
_TRAINED_FOR_EACH_EVALUATED = 7
_MOST_SKIPPED_IN_A_ROW = 5


class Trainer(Generic[Example]):
    def __init__(
        self, bundle: Bundle, task: Task[Example], settings: TrainSettings, run: RunFolder
    ) -> None:
        self.bundle, self.task, self.settings, self.run = bundle, task, settings, run
        self.stepper = Stepper(bundle.model, task, settings)
        self.progress = Progress()
        self._saved_step, self._saved_minutes = 0, 0.0
        self._clock = time.perf_counter()

    @property
    def share(self) -> float:
        """Of the budget, spent so far."""
        unit, amount = self.settings.budget
        return float(getattr(self.progress, unit) / amount)

    @property
    def finished(self) -> bool:
        patience, every, best = (
            self.settings.patience,
            self.settings.eval_every,
            self.progress.best_step,
        )
        stalled = patience and every and best and self.progress.steps - best >= patience * every
        return self.share >= 1 or bool(stalled)

    def resume(self) -> int:
        """Goes on from the newest whole checkpoint, if there is one, and returns its step."""
        if checkpoint := self.run.checkpoints.newest_whole():
            checkpoint.load_into(self.bundle.model)
            self.stepper.restore(checkpoint.optimizer_state())
            self.task.restore(checkpoint.task_state())
            self.progress = checkpoint.progress()
            self._saved_step, self._saved_minutes = self.progress.steps, self.progress.minutes
            log.info(f"resuming from step {self.progress.steps:,}")
        with self.run.metrics.open("ab") as lines:
            self.progress.log_bytes = lines.truncate(min(self.progress.log_bytes, lines.tell()))
        return self.progress.steps

    def evaluate_start(self) -> None:
        if not self.progress.steps:
            self.progress.initial = self._evaluate()
            self._record(self.progress.initial)

    def train(self) -> None:
        """Spends what is left of the budget, and leaves the best weights in the model."""
        self._clock = time.perf_counter()
        with stop_requests() as stopping, progress_display() as show:
            while not self.finished:
                line = self._step(stopping)
                if line is None:
                    self._save()
                    raise Interrupted(
                        f"stopped at step {self.progress.steps:,}; the same command goes on",
                        stopping(),
                    )
                show(self.progress, self.share, line["loss"])
                if self.share >= 1 or self._evaluation_due():
                    line |= self._evaluate_and_rank()
                self._record(line)
                if self.finished or self._save_due():
                    self._save()
        self._load_best()

    def _step(self, stopping: Callable[[], int]) -> Metrics | None:
        """Returns the step's line of the log, or None if it was given up for a signal."""
        started, before, position = time.perf_counter(), self.share, self.task.state()
        settings, progress = self.settings, self.progress
        update = self.task.next_update(settings.batch_size, before, settings.epochs or math.inf)
        losses = self.stepper.accumulate(update, progress.steps, stopping)
        if losses is None:
            self.task.finish_update(applied=False)
            self.task.restore(position)
            return None
        progress.steps += 1
        progress.tokens += update.tokens
        progress.epochs = self.task.epochs
        # Time is counted only here, so that the step that ends a budget knows that it does.
        now = time.perf_counter()
        progress.minutes += (now - self._clock) / 60
        self._clock = now
        # At the middle of the step, so that neither the first nor the last has a rate of zero.
        rate = settings.rate_at((before + min(self.share, 1)) / 2)
        norm = self.stepper.apply(losses, rate)
        progress.step_seconds += time.perf_counter() - started
        if not math.isfinite(norm):
            self._skip()
            return {"loss": None, "lr": rate, "skipped": True}
        progress.skipped_in_a_row = 0
        terms = {f"{term}_loss": loss for term, loss in losses.items() if len(update.counts) > 1}
        total = sum(losses.values()) if losses else None
        return {"loss": total, **terms, "lr": rate, "gradient_norm": norm}

    def _skip(self) -> None:
        self.progress.skipped_in_a_row += 1
        log.warning(f"step {self.progress.steps:,} was skipped: its loss or gradient is not finite")
        if self.progress.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise RunError(
                f"training diverged: {_MOST_SKIPPED_IN_A_ROW} steps in a row were not finite; "
                "start again with a lower --lr, a longer --warmup, or --clip 1"
            )

    def _evaluation_due(self) -> bool:
        progress = self.progress
        if self.settings.eval_every:
            return progress.steps % self.settings.eval_every == 0
        trained = progress.tokens - progress.evaluated_tokens
        return (
            self.share - progress.evaluated_share >= 1 / _MOST_EVALUATIONS - 1e-9
            and trained >= _TRAINED_FOR_EACH_EVALUATED * self.task.held_out_tokens
        )

    def _evaluate(self) -> Metrics:
        metrics = self.task.evaluate(self.bundle.model.eval())
        if not math.isfinite(self.task.score(metrics)):
            raise RunError(
                f"the held-out score is not finite at step {self.progress.steps:,}; "
                "start again with a lower --lr"
            )
        announce_evaluation(self.progress.steps, metrics)
        return metrics

    def _evaluate_and_rank(self) -> Metrics:
        progress, score = self.progress, self.task.score
        progress.latest = self._evaluate()
        progress.evaluated_share, progress.evaluated_tokens = self.share, progress.tokens
        if not progress.best or score(progress.latest) >= score(progress.best):
            progress.best, progress.best_step = progress.latest, progress.steps
        return progress.latest

    def _record(self, figures: Metrics) -> None:
        progress = self.progress
        line = {
            "step": progress.steps,
            "tokens": progress.tokens,
            "epochs": round(progress.epochs, 6),
            "seconds": round(60 * progress.minutes, 3),
            **figures,
        }
        with self.run.metrics.open("ab") as lines:
            progress.log_bytes += lines.write(json.dumps(line).encode() + b"\n")

    def _save_due(self) -> bool:
        progress, every = self.progress, self.settings.save_every
        return (
            progress.best_step == progress.steps
            or (every is not None and progress.steps % every == 0)
            or progress.minutes - self._saved_minutes >= self.settings.save_minutes
        )

    def _save(self) -> None:
        progress = self.progress
        if progress.steps > self._saved_step:
            self.run.checkpoints.save(
                self.bundle, self.stepper.state(), self.task.state(), progress
            )
            self.run.checkpoints.prune(self.settings.keep_checkpoints)
            self._saved_step, self._saved_minutes = progress.steps, progress.minutes

    def _load_best(self) -> None:
        progress = self.progress
        if progress.best_step is None or progress.best_step == progress.steps:
            return
        best = self.run.checkpoints.at(progress.best_step)
        if damage := best.damage():
            log.warning(f"passed over the best checkpoint, {best.folder}, for the last: {damage}")
            progress.best, progress.best_step = progress.latest, progress.steps
        else:
            best.load_into(self.bundle.model)
