"""PyTorch's fused AdamW through its function. Its class takes seconds to import a compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from maskwright.training.settings import TrainSettings


class AdamW:
    def __init__(self, weights: Iterable[Tensor], settings: TrainSettings) -> None:
        self._settings = settings
        # Made now, since after a first step they would scatter among its freed activations.
        self.state = {
            weight: {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in weights
        }

    @torch.no_grad()
    def step(self, rate: float, decay: float, skipped: Tensor, divisor: Tensor | None) -> None:
        """Where it is `skipped` nothing changes. The gradients are `divisor` times too large."""
        gradients = {weight: weight.grad for weight in self.state if weight.grad is not None}
        overflow: Tensor | None = skipped.float()
        if skipped.is_mps:  # whose kernel neither skips nor divides
            if skipped:
                return
            gradients = {w: g if divisor is None else g / divisor for w, g in gradients.items()}
            overflow = divisor = None
        states = [self.state[weight] for weight in gradients]
        adamw(
            params=list(gradients),
            grads=list(gradients.values()),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            grad_scale=divisor,
            found_inf=overflow,
            amsgrad=False,
            beta1=self._settings.beta1,
            beta2=self._settings.beta2,
            lr=rate,
            weight_decay=decay,
            eps=self._settings.epsilon,
            maximize=False,
        )
