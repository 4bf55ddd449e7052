"""A run's updates, each made ready while the device is still busy with the one before."""

import math
from dataclasses import dataclass
from typing import Generic

from maskwright.spec.config import EncoderConfig
from maskwright.training.distributed import Ranks
from maskwright.training.objective import Example, Task, TaskState, Update
from maskwright.training.settings import TrainSettings


@dataclass(frozen=True)
class Drawn(Generic[Example]):
    """The examples are this process's; every figure is that of the whole batch."""

    update: Update[Example]
    tokens: int
    flops: float
    epochs: float  # once it is done
    before: TaskState


@dataclass
class Feed(Generic[Example]):
    task: Task[Example]
    settings: TrainSettings
    config: EncoderConfig
    ranks: Ranks
    _waiting: Drawn[Example] | None = None

    def peek(self, share: float) -> Drawn[Example]:
        """`share` is that of the budget spent."""
        self._waiting = self._waiting or self._draw(share)
        return self._waiting

    def advance(self, share: float) -> None:
        self._waiting = self._draw(share) if share < 1 and not self.task.adapts else None

    def state(self) -> TaskState:
        """As if nothing had been drawn ahead."""
        return self._waiting.before if self._waiting else self.task.state()

    def _draw(self, share: float) -> Drawn[Example]:
        task, settings, before = self.task, self.settings, self.task.state()
        last_epoch = settings.epochs or math.inf
        own = task.next_update(settings.batch_size, share, last_epoch, self.ranks.part)
        figures = [own.tokens, task.flops(self.config, own.examples), *own.counts.values()]
        tokens, flops, *counts = self.ranks.total(figures).tolist()
        update = Update(own.examples, dict(zip(own.counts, counts, strict=True)))
        return Drawn(update, int(tokens), flops, task.epochs, before)
