"""Showing a masking strategy how the loss moves with each token."""

import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.masking.strategy import Strategy
from maskwright.model.heads import Model


@torch.no_grad()
def show_gradient(
    strategy: Strategy, model: Model, original_ids: Ints, masked_rows: Ints, gradient: Tensor
) -> None:
    """`gradient` is that of the word vectors. Each row is taken along its original token's."""
    along = model.encoder.embeddings.words.read(original_ids).mul_(gradient).sum(1)
    strategy.observe(original_ids, masked_rows, along.cpu().numpy())
