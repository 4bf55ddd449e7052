"""Fused AdamW, alone or with Muon. It decides on the device whether an update is fit to apply."""

import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.model.heads import Model
from maskwright.training.adamw import AdamW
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
        self._tables = AdamW(tables, settings)
        self._matrices = AdamW(matrices.values(), settings)
        self._vectors = AdamW((w for w in self._weights.values() if w.dim() == 1), settings)

    def step(self, rate: float, scale: float) -> Tensor:
        """Returns the gradient's norm. The weights change only if that is finite and not zero.

        The model's gradients are `scale` times the true ones.
        """
        words, settings = self.model.words, self.settings
        clip, decay = settings.clip, settings.weight_decay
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
        table_rate = rate * (settings.embedding_lr / settings.lr if settings.embedding_lr else 1)
        self._muon.step(rate, decay, skipped, divisor)
        self._tables.step(table_rate, decay, skipped, divisor)
        self._matrices.step(rate, decay, skipped, divisor)
        self._vectors.step(rate, 0.0, skipped, divisor)
        if self._used:
            self._used.put_back(table_rate * decay, skipped)
        for weight in self._weights.values():
            weight.grad = None
        return norm

    def state(self) -> dict[str, Tensor]:
        own = self._tables.state | self._matrices.state | self._vectors.state
        own |= {w: {"momentum": m} for w, m in self._muon.momenta.items()}
        return {
            f"{name}.{key}": tensor
            for name, weight in self._weights.items()
            for key, tensor in own[weight].items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
