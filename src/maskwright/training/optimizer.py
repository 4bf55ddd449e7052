"""Fused AdamW, alone or with Muon. A non-finite update is skipped on the device.

It calls PyTorch's functional AdamW, since the class imports the compiler, which takes seconds.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from maskwright.arrays import Ints
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import Model
from maskwright.training.muon import Muon
from maskwright.training.settings import TrainSettings

# Muon updates hidden matrices only, not embeddings or output layers.
_HIDDEN = ("encoder.layers.", "heads.mlm.")


class Optimizer:
    """Updates the weights that require a gradient at construction. Frozen ones never change."""

    def __init__(self, model: Model, settings: TrainSettings, token_ids: Ints | None) -> None:
        self.model, self.settings = model, settings
        self._used_rows = None
        if token_ids is not None and model.words.requires_grad:
            self._used_rows = UsedEmbeddingRows(model.words, token_ids)
        self._weights = {
            name: self._used_rows.weight if self._used_rows and weight is model.words else weight
            for name, weight in model.named_parameters()
            if weight.requires_grad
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
        """Updates the weights and returns the gradient's norm. A zero or non-finite one is skipped.

        The model's gradients are `scale` times the true ones.
        """
        embeddings, settings = self.model.words, self.settings
        clip, decay = settings.clip, settings.weight_decay
        if self._used_rows:
            self._used_rows.gather()
        elif embeddings.grad is not None:  # it is still sparse where no output layer read the table
            embeddings.grad = embeddings.grad.to_dense()
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        if not gradients:
            return embeddings.new_zeros(())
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
        if self._used_rows:
            self._used_rows.scatter(table_rate * decay, skipped)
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


class AdamW:
    def __init__(self, weights: Iterable[Tensor], settings: TrainSettings) -> None:
        self._settings = settings
        # Allocated now: after a first step they would fragment the heap among freed activations.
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
        """Applies the gradients, divided by `divisor`, unless `skipped`."""
        gradients = {weight: weight.grad for weight in self.state if weight.grad is not None}
        overflow: Tensor | None = skipped.float()
        if skipped.is_mps:  # the MPS kernel supports neither found_inf nor grad_scale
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


class UsedEmbeddingRows:
    """Lets the optimizer update only the token embeddings that the data uses.

    A row that never gets a gradient keeps moments of zero, so all that AdamW does to it is decay.
    The table is a third of a base model, and a labelled file uses a small part of it.
    """

    def __init__(self, table: Tensor, ids: Ints) -> None:
        self.table, self.rows = table, on_device_of(table, ids)
        self.slots = torch.full((len(table),), -1, device=table.device)
        self.slots[self.rows] = torch.arange(len(ids), device=table.device)
        self.weight = nn.Parameter(table.detach()[self.rows])

    @torch.no_grad()
    def gather(self) -> None:
        """Copies the rows and their gradient from the table, which may have been reloaded."""
        torch.index_select(self.table, 0, self.rows, out=self.weight.data)
        gradient, self.table.grad = self.table.grad, None
        if gradient is not None and gradient.is_sparse:
            slots = self.slots[gradient._indices()[0]]
            self.weight.grad = torch.zeros_like(self.weight).index_add_(
                0, slots, gradient._values()
            )
        elif gradient is not None:
            self.weight.grad = gradient[self.rows]

    @torch.no_grad()
    def scatter(self, decay: float, skipped: Tensor) -> None:
        if decay:
            self.table.mul_(torch.where(skipped, 1.0, 1 - decay))
        self.table.index_copy_(0, self.rows, self.weight)
