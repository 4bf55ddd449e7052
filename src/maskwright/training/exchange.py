"""Averaging the processes' gradients once an update, by PyTorch's DistributedDataParallel.

DDP exchanges in the backward pass that follows its own forward one. It is therefore handed only the
last loss of an update, and the exchange overlaps that loss's backward pass.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from maskwright.model.heads import Model
from maskwright.training.distributed import device_group


class Exchange:
    def __init__(self, model: Model) -> None:
        self._model, self._group = model, device_group(model.words.device.type)
        self._parallel = DistributedDataParallel(
            _Tied(model), process_group=self._group, gradient_as_bucket_view=True
        )
        # DDP regroups its buckets after the first pass, and their layout sways the rounding.
        # Settling them now gives a resumed run's first update the sums of an unbroken one.
        in_order = sum(weight.view(-1)[0] for weight in model.parameters())
        self._parallel(in_order, tie=False).backward()
        self.alone()
        model.zero_grad()

    def along_with(self, loss: Tensor) -> Tensor:
        """The same loss, whose backward pass also averages all that has been accumulated."""
        result: Tensor = self._parallel(loss)
        return result

    def alone(self) -> None:
        """For a process whose part of the update has no last loss to go along with."""
        torch.autograd.backward(self.along_with(self._model.words.new_zeros(())))

    def total(self, values: Tensor) -> Tensor:
        distributed.all_reduce(values, group=self._group)
        return values


class _Tied(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Tensor, tie: bool = True) -> Tensor:
        result: Tensor = _Tie.apply(loss, *self.model.parameters()) if tie else loss  # type: ignore[no-untyped-call]
        return result


class _Tie(torch.autograd.Function):
    """DDP waits to hear of every weight, and a micro-batch with no target leaves some unread."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, *weights: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)
