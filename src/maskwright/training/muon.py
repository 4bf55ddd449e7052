"""The Muon optimizer: momentum that is orthogonalised before it is applied.

PyTorch's Muon casts to bf16, which is very slow on most CPUs, and does not batch matrices.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from maskwright.grouping import in_batches

_MOMENTUM = 0.9
# Coefficients from Polar Express (Amsel et al., 2025). Three iterations train as well as five.
_POLYNOMIALS = ((8.156, -22.483, 15.879), (4.043, -2.809, 0.5), (3.286, -2.368, 0.464))
_ADAMW_RMS = 0.2  # the root mean square of AdamW's usual update, so that one rate suits both
_STACKED_VALUES = 1 << 22


class Muon:
    def __init__(self, matrices: Iterable[Tensor], dtype: torch.dtype = torch.float32) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self._dtype, self._stacks = dtype, list[tuple[list[Tensor], Tensor]]()
        self.momenta: dict[Tensor, Tensor] = {}
        for shape, alike in by_shape.items():
            most = max(1, _STACKED_VALUES // shape.numel())
            for stack in in_batches(alike, most):
                self._stacks.append((stack, momenta := stack[0].new_zeros(len(stack), *shape)))
                self.momenta.update(zip(stack, momenta, strict=True))

    @torch.no_grad()
    def step(self, rate: float, decay: float, skipped: Tensor, divisor: Tensor | None) -> None:
        """Applies the gradients, divided by `divisor`, unless `skipped`, with no host sync."""
        applied = (~skipped).float()
        for stack, momenta in self._stacks:
            gradients = torch.stack(
                [torch.zeros_like(w) if w.grad is None else w.grad for w in stack]
            )
            if divisor is not None:
                gradients /= divisor
            momenta.lerp_(gradients.masked_fill_(skipped, 0), (1 - _MOMENTUM) * applied)
            updates = _orthogonal(gradients.lerp_(momenta, _MOMENTUM).to(self._dtype))
            size = rate * _ADAMW_RMS * max(momenta.shape[1:]) ** 0.5
            for weight, update in zip(stack, updates, strict=True):
                weight.mul_(1 - rate * decay * applied).addcmul_(update, applied, value=-size)


def flops(width: int, parameters: int) -> float:
    """Estimates the FLOPs of one step, at three matmuls an iteration."""
    return len(_POLYNOMIALS) * 5 * width * parameters


def _orthogonal(matrices: Tensor) -> Tensor:
    """Orthogonalises each matrix approximately, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x = matrices / (matrices.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for linear, cubic, quintic in _POLYNOMIALS:
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear
        )
    return x
