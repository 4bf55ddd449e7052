"""Updating only those rows of the word table that the training text holds."""

import torch
from torch import Tensor, nn

from maskwright.arrays import Ints
from maskwright.model.parts import on_device_of


class UsedWords:
    """Stands in for the table before the optimizer.

    A row that never gets a gradient keeps moments of zero, so all that AdamW does to it is decay.
    The table is a third of a base model, and a labelled file uses a small part of it.
    """

    def __init__(self, table: Tensor, ids: Ints) -> None:
        self.table, self.rows = table, on_device_of(table, ids)
        self.slots = torch.full((len(table),), -1, device=table.device)
        self.slots[self.rows] = torch.arange(len(ids), device=table.device)
        self.weight = nn.Parameter(table.detach()[self.rows])

    @torch.no_grad()
    def take(self) -> None:
        """Takes the rows and their gradient from the table, whose weights may have been loaded."""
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
    def put_back(self, decay: float, skipped: Tensor) -> None:
        if decay:
            self.table.mul_(torch.where(skipped, 1.0, 1 - decay))
        self.table.index_copy_(0, self.rows, self.weight)
