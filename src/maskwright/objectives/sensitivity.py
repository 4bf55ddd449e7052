"""Showing a masking strategy how the loss moves with each token."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from maskwright.arrays import Ints, Pool
from maskwright.masking.strategy import Strategy
from maskwright.model.heads import Model


@dataclass
class Sensitivities:
    """One update's. They stay on the device until it is known to have been applied."""

    scale: float = 1.0  # of the gradients, over the true ones
    _noted: list[tuple[Ints, Ints, Tensor]] = field(default_factory=list)

    @torch.no_grad()
    def note(self, model: Model, original_ids: Ints, masked_rows: Ints, gradient: Tensor) -> None:
        """`gradient` is that of the word vectors. Each row is taken along its original token's."""
        along = model.encoder.embeddings.words.read(original_ids).mul_(gradient).sum(1)
        self._noted.append((original_ids, masked_rows, along))

    def show(self, strategy: Strategy, pool: Pool) -> None:
        for original_ids, masked_rows, along in self._noted:
            strategy.observe(original_ids, masked_rows, along.cpu().numpy() / self.scale)
        strategy.finish_update(pool)
