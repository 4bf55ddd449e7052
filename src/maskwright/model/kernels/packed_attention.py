"""Attention with no padding at all, by FlashAttention's kernel for sequences of mixed length."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from maskwright.arrays import Ints
from maskwright.errors import first_line, is_out_of_memory
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.dropout import seeded
from maskwright.model.kernels.padded_attention import PaddedAttention
from maskwright.notices import log

# Takes the queries, keys and values by head, the sequences' bounds, the longest's length, the
# window's radius and the dropout rate.
Operator: TypeAlias = Callable[[list[Tensor], Tensor, int, int | None, float], Tensor]
_MAX_HEAD_WIDTH = 128  # wider ones have no backward pass on some cards
_TRIAL_BOUNDS, _TRIAL_RADIUS, _TRIAL_ERROR = (0, 5, 28, 40), 3, 0.05


class PackedAttention:
    def __init__(
        self,
        operator: Operator,
        cu_seqlens: Ints,
        heads: int,
        device: torch.device,
        window_radius: int | None = None,
    ) -> None:
        self._operator, self._heads, self._radius = operator, heads, window_radius
        self._bounds = to_device(cu_seqlens.astype(np.int32), device)
        self._longest = int(np.diff(cu_seqlens).max())

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        by_head = [rows.view(len(rows), self._heads, -1) for rows in (query, key, value)]
        result = self._operator(by_head, self._bounds, self._longest, self._radius, dropout)
        return result.flatten(1)


def public_operator(
    parts: list[Tensor], bounds: Tensor, longest: int, radius: int | None, dropout: float
) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    assert not dropout, "`varlen_attn` has none"
    (query, key, value), window = parts, (radius or -1, radius or -1)
    # Newer releases would prefer cuDNN, which builds a graph for each batch's shape.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        result = varlen_attn(
            query, key, value, bounds, bounds, longest, longest, window_size=window
        )
    assert isinstance(result, Tensor)
    return result


def private_operator(
    parts: list[Tensor], bounds: Tensor, longest: int, radius: int | None, dropout: float
) -> Tensor:
    window = {"window_size_left": radius, "window_size_right": radius} if radius else {}
    result: Tensor = torch.ops.aten._flash_attention_forward(
        *parts, bounds, bounds, longest, longest, float(dropout), False, False, **window
    )[0]
    return result


def suits_packed_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return (
        device.type == "cuda"
        and dtype != torch.float32
        and head_width % 8 == 0
        and head_width <= _MAX_HEAD_WIDTH
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


@cache
def packed_operator(
    device: torch.device, dtype: torch.dtype, head_width: int, drops: bool
) -> Operator | None:
    """Returns the first operator that passes a trial, since releases and builds differ."""
    if not suits_packed_kernel(device, dtype, head_width):
        return None
    for operator in [private_operator] if drops else [public_operator, private_operator]:
        try:
            with seeded(0, device), torch.inference_mode(False), torch.enable_grad():
                _try(operator, device, dtype, head_width, drops)
            return operator
        except Exception as error:  # a private operator may change in any way
            if is_out_of_memory(error):
                raise
            cause = first_line(error)
    log.warning(f"going on with padded attention, which is slower: FlashAttention failed: {cause}")
    return None


def _try(
    operator: Operator, device: torch.device, dtype: torch.dtype, head_width: int, drops: bool
) -> None:
    """Raises unless the operator gives the padded path's result and gradients."""
    bounds = np.array(_TRIAL_BOUNDS)
    *parts, weights = torch.randn(4, bounds[-1], 2 * head_width, device=device, dtype=dtype)
    parts = [part.clone().requires_grad_() for part in parts]

    def outcome(attend: Callable[..., Tensor], dropout: float = 0.0) -> Tensor:
        result = attend(*parts, dropout)
        return torch.cat([result, *torch.autograd.grad(result, parts, weights)]).detach().float()

    for radius in (None, _TRIAL_RADIUS):
        packed = PackedAttention(operator, bounds, 2, device, radius)
        expected = outcome(PaddedAttention(bounds, 2, device, None, radius))
        if (
            not (outcome(packed) - expected).square().sum()
            < _TRIAL_ERROR**2 * expected.square().sum()
        ):
            raise RuntimeError("its results are wrong")
        if drops and not outcome(packed, 0.1).isfinite().all():
            raise RuntimeError("its results under dropout are not finite")
