"""One update of the weights, from as many micro-batches and processes as it takes.

`accumulate` and `apply` only queue work on the device. `finish` is the one place that waits for it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import torch
from torch import Tensor

from maskwright.errors import RunError, is_out_of_memory
from maskwright.grouping import by_budget
from maskwright.model.heads import Model
from maskwright.model.kernels.dropout import seeded
from maskwright.seeds import Purpose, derived_seed
from maskwright.training.devices import tuning_for
from maskwright.training.distributed import ALONE, Exchange, Ranks
from maskwright.training.objective import Example, Task, Update
from maskwright.training.optimizer import Optimizer
from maskwright.training.settings import TrainSettings

_STEADY_STEPS = 2000  # without an overflow, after which the loss scale doubles


@dataclass
class Adapted:
    """What a run has found out about its device. It is saved with a checkpoint."""

    micro_batch_tokens: int | None = None  # a ceiling, once memory has run out
    loss_scale: float = 65_536.0  # for fp16 alone, whose small gradients would round to zero
    steady_steps: int = 0


@dataclass(frozen=True)
class Outcome:
    losses: dict[str, float]  # the mean of each term that had a target
    norm: float  # the gradient's
    overflowed: bool  # whether the loss scale is to blame for a norm that is not finite


class Stepper(Generic[Example]):
    def __init__(
        self, model: Model, task: Task[Example], settings: TrainSettings, ranks: Ranks = ALONE
    ) -> None:
        self.model, self.task, self.settings, self.ranks = model, task, settings, ranks
        tuning = tuning_for(settings, ranks.size)
        model.tune(tuning)
        self.scales_loss = tuning.dtype == torch.float16
        self.adapted = Adapted()
        self._exchange = Exchange(model) if ranks.size > 1 else None
        self.optimizer = Optimizer(model, settings, task.word_ids)
        # An exchange that has begun cannot be taken back, so it waits until a size is known to fit.
        self._has_fitted = self._exchanging = False

    @property
    def scale(self) -> float:
        return self.adapted.loss_scale if self.scales_loss else 1.0

    def accumulate(
        self, update: Update[Example], step: int, stopping: Callable[[], object] = lambda: False
    ) -> Tensor | None:
        """Leaves the update's gradient in the model. Returns this process's share of each term.

        Returns None if it was stopped between two micro-batches.
        """
        self._exchanging = False
        while True:
            limits = self.settings.micro_batch_tokens, self.adapted.micro_batch_tokens
            budget = min(filter(None, limits), default=update.tokens)
            groups = list(by_budget(update.examples, budget))
            try:
                means = self._passes(update, groups, step, stopping)
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self._exchanging:
                    raise
            self._shrink(groups)  # out here, where the error no longer holds the activations
        if self._exchange and not self._exchanging:
            self._exchange.alone()
        self._has_fitted = True
        return means

    def apply(self, means: Tensor, rate: float) -> Tensor:
        """Returns the figures for `finish`."""
        norm = self.optimizer.step(rate, self.scale)
        return torch.cat([self._exchange.total(means) if self._exchange else means, norm[None]])

    def finish(self, update: Update[Example], figures: Tensor) -> Outcome:
        *means, norm = figures.tolist()
        losses = {t: mean for t, mean in zip(update.counts, means, strict=True) if update.counts[t]}
        if 0 < norm < math.inf:
            self.task.finish_update(self.ranks.total)
        overflowed = not math.isfinite(norm) and math.isfinite(sum(means)) and self.scale > 1
        if self.scales_loss:
            self._rescale(overflowed)
        return Outcome(losses, norm, overflowed)

    def _passes(
        self,
        update: Update[Example],
        groups: list[list[Example]],
        step: int,
        stopping: Callable[[], object],
    ) -> Tensor | None:
        model, scale = self.model.train(), self.scale * self.ranks.size  # the exchange averages
        model.zero_grad()
        self.task.begin_update(update.counts, scale)
        means = dict.fromkeys(update.counts, model.words.new_zeros(()))
        for number, examples in enumerate(groups):
            if stopping():
                return None
            seed = derived_seed(self.settings.seed, Purpose.DROPOUT, step, self.ranks.rank, number)
            with seeded(seed, model.words.device):
                sums = self.task.losses(model, examples)
            if not sums:
                continue
            shares = {term: total / update.counts[term] for term, total in sums.items()}
            means |= {term: means[term] + share.detach() for term, share in shares.items()}
            loss = torch.stack(list(shares.values())).sum()
            if self._exchange and self._has_fitted and examples is groups[-1]:
                loss, self._exchanging = self._exchange.along_with(loss), True
            # A loss that is not finite must spoil the gradient, which is what all processes see.
            torch.autograd.backward(loss * (loss.detach() * 0 + scale))
        return torch.stack(list(means.values()))

    def _shrink(self, groups: list[list[Example]]) -> None:
        divisible = [sum(map(len, group)) for group in groups if len(group) > 1]
        if not divisible:
            raise RunError(
                f"{self.settings.device} is out of memory even for one input at a time; try "
                "--checkpoint-activations, a lower --max-length or a smaller model"
            )
        self.adapted.micro_batch_tokens, self._has_fitted = max(divisible) // 2, False
        self.model.zero_grad()
        torch.cuda.empty_cache()

    def _rescale(self, overflowed: bool) -> None:
        adapted = self.adapted
        adapted.steady_steps += 1
        if overflowed or adapted.steady_steps == _STEADY_STEPS:
            adapted.loss_scale *= 0.5 if overflowed else 2
            adapted.steady_steps = 0
