"""Fused AdamW, alone or with Muon. It decides on the device whether an update is fit to apply."""

from typing import Any

import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.model.heads import Model
from maskwright.training.muon import Muon
from maskwright.training.settings import TrainSettings
from maskwright.training.used_words import UsedWords

_HIDDEN = ("encoder.layers.", "heads.mlm.")  # whose matrices neither read tokens nor give scores


class Optimizer:
    def __init__(self, model: Model, settings: TrainSettings, word_ids: Ints | None) -> None:
        self.model, self.settings = model, settings
        self._used = None if word_ids is None else UsedWords(model.words, word_ids)
        self._weights = {
            name: self._used.weight if self._used and weight is model.words else weight
            for name, weight in model.named_parameters()
        }
        matrices = {name: w for name, w in self._weights.items() if w.dim() > 1}
        tables = [matrices.pop(name) for name in list(matrices) if ".embeddings." in name]
        hidden = [
            matrices.pop(name)
            for name in list(matrices)
            if settings.optimizer == "muon" and name.startswith(_HIDDEN)
        ]
        in_bf16 = model.words.is_cuda and settings.precision == "bf16"
        self._muon = Muon(hidden, torch.bfloat16 if in_bf16 else torch.float32)
        groups: list[dict[str, Any]] = [
            {"params": tables},
            {"params": list(matrices.values())},
            {"params": [w for w in self._weights.values() if w.dim() == 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(
            groups,
            betas=(settings.beta1, settings.beta2),
            eps=settings.epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # Made now, since after a first step they would scatter among its freed activations.
        for weight in (weight for group in groups for weight in group["params"]):
            self._adam.state[weight] = {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def step(self, rate: float, scale: float) -> Tensor:
        """Returns the gradient's norm. The weights change only if that is finite and not zero.

        The model's gradients are `scale` times the true ones.
        """
        words, clip = self.model.words, self.settings.clip
        if self._used:
            self._used.take()
        elif words.grad is not None:  # it is still sparse where no output layer read the table
            words.grad = words.grad.to_dense()
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        if not gradients:
            return words.new_zeros(())
        norm = torch.nn.utils.get_total_norm(gradients) / scale
        skipped = ~norm.isfinite() | (norm == 0)
        divisor = None
        if clip or scale != 1:
            divisor = scale * (((norm + 1e-6) / clip).clamp(min=1) if clip else norm.new_ones(()))
        for group in self._adam.param_groups:
            group["lr"] = rate
        if self.settings.embedding_lr:
            self._adam.param_groups[0]["lr"] *= self.settings.embedding_lr / self.settings.lr
        self._muon.step(rate, self.settings.weight_decay, skipped, divisor)
        if words.device.type != "mps":
            # The attributes through which PyTorch's own loss scaler steers a fused optimizer.
            vars(self._adam).update(found_inf=skipped.float(), grad_scale=divisor)
            self._adam.step()
        elif not skipped:
            if divisor is not None:
                for gradient in gradients:
                    gradient.div_(divisor)
            self._adam.step()
        if self._used:
            self._used.put_back(rate * self.settings.weight_decay, skipped)
        for weight in self._weights.values():
            weight.grad = None
        return norm

    def state(self) -> dict[str, Tensor]:
        own = self._adam.state | {w: {"momentum": m} for w, m in self._muon.momenta.items()}
        return {
            f"{name}.{key}": tensor
            for name, weight in self._weights.items()
            for key, tensor in own[weight].items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
