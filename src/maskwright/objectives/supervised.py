"""A labelled task as a training objective, with optional masked language modelling on its text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Ints, Pool
from maskwright.data.examples import Example
from maskwright.grouping import by_budget
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.strategy import MaskSettings, Strategy
from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.objectives.distillation import TaskTeacher
from maskwright.objectives.masked_inputs import MaskedBatch, MaskedInput
from maskwright.objectives.mlm import Sensitivities
from maskwright.objectives.outputs import beliefs_of, outputs_of, packed
from maskwright.seeds import Purpose, generator
from maskwright.spec.config import EncoderConfig
from maskwright.tasks import AnyTask
from maskwright.tasks.base import Encoded, Lesson, joined
from maskwright.tasks.windows import Window
from maskwright.training.objective import WHOLE, Metrics, Spread, TaskState, Update

_TOKENS_AT_ONCE = 2048


@dataclass
class TextMasking:
    strategy: Strategy
    seed: int
    sensitivities: Sensitivities = field(default_factory=Sensitivities)

    def masked(self, window: Window, progress: float, epoch: int, *place: int) -> MaskedInput:
        copy = epoch % self.strategy.copies if self.strategy.copies else epoch
        rng = generator(self.seed, Purpose.MASKS, copy, *place)
        rate = self.strategy.settings.rate_at(progress)
        return MaskedInput(window.input, self.strategy.mask(window.input.ids, rate, rng))

    def losses(self, model: Model, examples: Sequence[MaskedInput]) -> dict[str, Tensor]:
        batch = MaskedBatch.of(examples)
        vectors = model.encoder.embeddings.word_vectors(batch.packed.ids)
        if self.strategy.learns == "mlm":
            show = partial(self.sensitivities.note, model, batch.original_ids, batch.rows)
            if len(batch.rows):
                vectors.register_hook(show)  # type: ignore[no-untyped-call]
            else:
                show(torch.zeros_like(vectors))
        return {"mlm": _summed_loss(model, batch, vectors)} if len(batch.rows) else {}

    def watch_task_loss(self, model: Model, batch: PackedBatch, vectors: Tensor) -> None:
        if self.strategy.learns == "task":
            show = partial(self.sensitivities.note, model, batch.ids, batch.ids[:0])
            vectors.register_hook(show)  # type: ignore[no-untyped-call]

    def held_out_loss(self, model: Model, windows: Sequence[Window], spread: Spread) -> float:
        """Under the same dynamic masks whatever the strategy and the seed, so that runs compare."""
        fixed = Dynamic(MaskSettings(), self.strategy.tokenizer, np.zeros(0, np.int64))
        examples = (TextMasking(fixed, 0).masked(w, 0, 0, i) for i, w in enumerate(windows))
        batches = map(MaskedBatch.of, by_budget(examples, _TOKENS_AT_ONCE))
        parts = list(spread(partial(_loss_and_targets, model), (b for b in batches if len(b.rows))))
        return sum(loss for loss, _ in parts) / max(sum(targets for _, targets in parts), 1)


@torch.inference_mode()
def _loss_and_targets(model: Model, batch: MaskedBatch) -> tuple[float, int]:
    return _summed_loss(model, batch, None).item(), len(batch.rows)


def _summed_loss(model: Model, batch: MaskedBatch, vectors: Tensor | None) -> Tensor:
    states = model.encoder(batch.packed, batch.rows, vectors)
    targets = on_device_of(states, batch.targets)
    return model.head(MaskedLmHead).summed_loss(states, model.words, targets)


_TIE_BREAK = 1e-9  # between epochs with equal scores, the lower loss wins


@dataclass(frozen=True)
class Course:
    """A task with its examples encoded."""

    task: AnyTask
    lessons: list[list[Lesson]]
    valid: Sequence[Example]
    valid_encoded: Sequence[Encoded]
    metric: str

    def flops(self, config: EncoderConfig, window: Window) -> float:
        head = self.task.spec.heads[0]
        share = 1 if config.averages(head) else len(window.reads) / len(window)
        return len(window) * config.training_flops(len(window), share, head == "mlm")

    @property
    def windows(self) -> list[Window]:
        return [window for parts in self.lessons for part in parts for window in part.windows]

    def token_counts(self) -> Ints:
        ids = [window.input.ids for window in self.windows]
        return np.bincount(np.concatenate(ids), minlength=self.task.framing.tokenizer.size)


@dataclass(frozen=True)
class Drill:
    lesson: Lesson | None
    masked: Sequence[MaskedInput]

    def __len__(self) -> int:
        clean = self.lesson.windows if self.lesson else ()
        return sum(map(len, clean)) + sum(map(len, self.masked))


class Supervised:
    def __init__(
        self,
        course: Course,
        seed: int,
        masking: TextMasking | None = None,
        labels: bool = True,
        teacher: TaskTeacher | None = None,
    ) -> None:
        """Without `labels` only the masked text is learned."""
        self.course, self.seed, self.masking, self.labels = course, seed, masking, labels
        self.teacher = teacher
        self._taken = 0  # over all epochs
        self._order: tuple[int, Ints] | None = None
        self._best: tuple[Metrics, list[Any]] | None = None

    @property
    def epochs(self) -> float:
        return self._taken / len(self.course.lessons)

    @property
    def held_out_tokens(self) -> int:
        return sum(len(window) for one in self.course.valid_encoded for window in one.windows)

    @cached_property
    def word_ids(self) -> Ints | None:
        if self.masking or "mlm" in self.course.task.spec.heads:
            return None
        return np.flatnonzero(self.course.token_counts())

    @property
    def adapts(self) -> bool:
        return bool(self.masking and self.masking.strategy.learns)

    def next_update(
        self, batch_size: int, progress: float, last_epoch: float, part: slice = WHOLE
    ) -> Update[Drill]:
        size = len(self.course.lessons)
        epoch, start = divmod(self._taken, size)
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, generator(self.seed, Purpose.ORDER, epoch).permutation(size)
        left = min(batch_size, last_epoch * size - self._taken)
        chosen = self._order[1][start : start + max(1, math.ceil(left))].tolist()
        self._taken += len(chosen)
        drills = [
            Drill(lesson if self.labels else None, self._masked(lesson, progress, epoch, index, i))
            for index in chosen[part]
            for i, lesson in enumerate(self.course.lessons[index])
        ]
        if self.course.task.joins_batch:  # no split may change which negatives an example meets
            drills = [Drill(joined([self.course.lessons[index][0] for index in chosen]), [])][part]
        counts: dict[str, float] = {}
        if self.labels:
            counts["task"] = sum(drill.lesson.weight for drill in drills if drill.lesson)
        if self.teacher:
            counts["teacher"] = sum(
                len(w.reads) for d in drills if d.lesson for w in d.lesson.windows
            )
        if self.masking:
            counts["mlm"] = sum(len(one.masked.positions) for d in drills for one in d.masked)
        return Update(drills, counts)

    def flops(self, config: EncoderConfig, examples: Sequence[Drill]) -> float:
        clean = (window for drill in examples if drill.lesson for window in drill.lesson.windows)
        return sum(one.flops(config) for drill in examples for one in drill.masked) + sum(
            self.course.flops(config, window) for window in clean
        )

    def begin_update(self, counts: Mapping[str, float], scale: float) -> None:
        if self.masking:
            self.masking.sensitivities = Sensitivities(scale)

    def losses(self, model: Model, examples: Sequence[Drill]) -> dict[str, Tensor]:
        sums, task = {}, self.course.task
        if lessons := [drill.lesson for drill in examples if drill.lesson]:
            windows = [window for lesson in lessons for window in lesson.windows]
            batch = packed(windows)
            vectors = model.encoder.embeddings.word_vectors(batch.ids)
            if self.masking:
                self.masking.watch_task_loss(model, batch, vectors)
            outputs = outputs_of(model, task.spec.heads, windows, batch, vectors)
            sums["task"] = task.loss(outputs, lessons)
            if self.teacher:
                sums["task"] = sums["task"] * (1 - self.teacher.weight)
                sums["teacher"] = self.teacher.summed_loss(outputs, windows) * self.teacher.weight
        if self.masking:
            sums |= self.masking.losses(model, [one for drill in examples for one in drill.masked])
        return sums

    def finish_update(self, pool: Pool) -> None:
        if self.masking:
            self.masking.sensitivities.show(self.masking.strategy, pool)

    def evaluate(self, model: Model, spread: Spread) -> Metrics:
        course, metrics = self.course, {}
        if self.masking:
            windows = [window for one in course.valid_encoded for window in one.windows]
            metrics["valid_mlm_loss"] = self.masking.held_out_loss(model, windows, spread)
        if self.labels:
            beliefs = beliefs_of(model, course.task, course.valid_encoded, spread)
            scores = course.task.assess(course.valid, beliefs).measure(np.ones(len(beliefs)))
            shown = dict.fromkeys([course.metric, *course.task.metrics])
            metrics |= {f"valid_{name}": scores[name] for name in shown if name in scores}
            if self._best is None or self.score(metrics) >= self.score(self._best[0]):
                self._best = metrics, beliefs
        return metrics

    def valid_beliefs(self, model: Model, metrics: Metrics) -> list[Any]:
        """Those of the model that scored `metrics`, with no second pass if they are at hand."""
        if self._best and self._best[0] is metrics:
            return self._best[1]
        return beliefs_of(model.eval(), self.course.task, self.course.valid_encoded)

    def score(self, metrics: Metrics) -> float:
        if not self.labels:
            return -float(metrics["valid_mlm_loss"])
        loss = float(metrics.get("valid_loss", 0))
        if self.course.metric == "loss":
            return -loss
        return float(metrics[f"valid_{self.course.metric}"]) - _TIE_BREAK * math.log1p(loss)

    def state(self) -> TaskState:
        return TaskState(
            {"taken": self._taken}, self.masking.strategy.state() if self.masking else {}
        )

    def restore(self, state: TaskState) -> None:
        self._taken = state.values["taken"]
        if self.masking:
            self.masking.strategy.restore(state.arrays)

    def _masked(self, lesson: Lesson, progress: float, *place: int) -> list[MaskedInput]:
        if not self.masking:
            return []
        windows = enumerate(lesson.windows)
        return [self.masking.masked(window, progress, *place, i) for i, window in windows]
