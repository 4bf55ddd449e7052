"""One update of the weights, from as many micro-batches as it takes."""

import math
from collections.abc import Callable
from typing import Any, Generic

import torch
from torch import Tensor

from maskwright.model.batch import by_token_budget
from maskwright.model.heads import Model
from maskwright.seeds import Purpose, derived_seed
from maskwright.training.devices import seeded
from maskwright.training.settings import TrainSettings
from maskwright.training.task import Example, Task, Update
from maskwright.training.used_words import UsedWords


class Stepper(Generic[Example]):
    def __init__(self, model: Model, task: Task[Example], settings: TrainSettings) -> None:
        self.model, self.task, self.settings = model, task, settings
        self._used = None if task.word_ids is None else UsedWords(model.words, task.word_ids)
        self._weights = {
            name: self._used.weight if self._used and weight is model.words else weight
            for name, weight in model.named_parameters()
        }
        weights = self._weights.values()
        groups: list[dict[str, Any]] = [
            {"params": [w for w in weights if w.dim() > 1]},
            {"params": [w for w in weights if w.dim() == 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups,
            betas=(settings.beta1, settings.beta2),
            eps=settings.epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # Made now, since after a first step they would scatter among its freed activations.
        for weight in weights:
            self.optimizer.state[weight] = {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def accumulate(
        self, update: Update[Example], step: int, stopping: Callable[[], object] = lambda: False
    ) -> dict[str, float] | None:
        """Leaves the update's gradient in the model, and returns each term's mean.

        Returns None if it was stopped between two micro-batches.
        """
        self.model.train()
        self.model.zero_grad()
        means: dict[str, Tensor] = {}
        budget = self.settings.micro_batch_tokens or update.tokens
        for number, examples in enumerate(by_token_budget(update.examples, budget)):
            if stopping():
                return None
            seed = derived_seed(self.settings.seed, Purpose.DROPOUT, step, 0, number)  # rank 0
            with seeded(seed, self.model.words.device):
                sums = self.task.losses(self.model, examples)
            shares = {term: total / update.counts[term] for term, total in sums.items()}
            if shares:
                torch.autograd.backward(list(shares.values()))
            for term, share in shares.items():
                means[term] = means.get(term, 0) + share.detach()
        # It is still sparse where no output layer read the table.
        if self.model.words.grad is not None and not self._used:
            self.model.words.grad = self.model.words.grad.to_dense()
        return {term: mean.item() for term, mean in means.items()}

    def apply(self, losses: dict[str, float], rate: float) -> float:
        """Returns the gradient's norm. The weights change only if that is finite and not zero."""
        if self._used:
            self._used.take()
        weights = list(self._weights.values())
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        size = norm.item() if math.isfinite(sum(losses.values())) else math.nan
        applied = 0 < size < math.inf
        if applied:
            if self.settings.clip:
                torch.nn.utils.clip_grads_with_norm_(weights, self.settings.clip, norm)
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            self.optimizer.step()
            if self._used:
                self._used.put_back(rate * self.settings.weight_decay)
        self.optimizer.zero_grad()
        self.task.finish_update(applied)
        return size

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": tensor
            for name, weight in self._weights.items()
            for key, tensor in self.optimizer.state[weight].items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
