"""Rotary positions."""

from typing import Any

import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.shapes import bucket, padded_indices


def frequencies(theta: float, head_width: int, device: torch.device | None = None) -> Tensor:
    """Returns the rotary frequencies, rounded as in transformers: far positions magnify errors."""
    exponents = torch.arange(0, head_width, 2, dtype=torch.float32, device=device) / head_width
    result: Tensor = 1 / theta**exponents
    return result


def cos_sin(
    length: int, theta: float, head_width: int, device: torch.device | None = None
) -> tuple[Tensor, Tensor]:
    """Returns the rotary cosines and sines, each [length, 1, pairs]."""
    positions = torch.arange(length, device=device)
    angles = positions[:, None, None] * frequencies(theta, head_width, device)
    return angles.cos(), angles.sin()


def cos_sin_by_row(
    positions: Ints, theta: float, head_width: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Returns what `rotated` takes. The cosines are repeated for both halves of a head."""
    cos, sin = cos_sin(bucket(int(positions.max()) + 1, 1), theta, head_width, device)
    rows = to_device(padded_indices(positions, device), device)
    return cos.repeat(1, 1, 2).index_select(0, rows), sin.index_select(0, rows)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        result: Tensor = _Rotate.apply(x, cos, sin)  # type: ignore[no-untyped-call]
        return result
    # With no slices, a compiler makes one pass of this, and one of its gradient.
    halves = torch.unflatten(x, 1, (-1, 2, sin.shape[-1]))
    signed = sin[:, :, None] * torch.arange(-1, 2, 2, device=x.device)[:, None]
    turned = halves * torch.unflatten(cos, 2, (2, -1)) + halves.flip(2) * signed
    return turned.flatten(1).to(x.dtype)


class _Rotate(torch.autograd.Function):
    """Applies rotary positions. Its gradient is the inverse rotation, so it stores no input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.cos_sin = cos, sin
        return _rotated(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.cos_sin
        return _rotated(gradient, cos, sin, -1), None, None


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    half, heads = sin.shape[-1], x.reshape(len(x), -1, cos.shape[-1])
    result = heads * cos
    # Not `addcmul`, which rounds differently from transformers; a deep model magnifies that.
    result[..., :half].sub_(heads[..., half:] * sin, alpha=direction)
    result[..., half:].add_(heads[..., :half] * sin, alpha=direction)
    return result.view(x.shape).to(x.dtype)
