"""Attention over a packed batch, with rotary positions. It picks the kernel for each device."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.model.batch import PackedBatch
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.packed_attention import PackedAttention, has_packed_kernel
from maskwright.model.kernels.padded_attention import LocalAttention, PaddedAttention
from maskwright.spec.config import AttentionSpec, EncoderConfig

# Takes queries, keys, values and a dropout rate. It is planned once, and serves many layers.
Attention: TypeAlias = Callable[[Tensor, Tensor, Tensor, float], Tensor]
# Gives one batch's attention for a layer's spec and its query rows (None for all).
AttentionPlan: TypeAlias = Callable[[AttentionSpec, Ints | None], Attention]


def plan_attention(
    config: EncoderConfig,
    batch: PackedBatch,
    device: torch.device,
    dtype: torch.dtype,
    spec: AttentionSpec,
    query_rows: Ints | None = None,
) -> Attention:
    """Picks and prepares a kernel. With `query_rows`, it computes only those rows, in order."""
    cu_seqlens, heads, head_width = batch.cu_seqlens, config.heads, config.width // config.heads
    window_radius = spec.window_radius
    if window_radius and window_radius >= batch.positions.max():  # it covers every sequence
        window_radius = None
    attend: Attention
    # FlashAttention's sliding window assumes that every row has a query.
    if has_packed_kernel(device, dtype, head_width) and (
        window_radius is None or query_rows is None
    ):
        attend = PackedAttention(cu_seqlens, heads, device, query_rows, window_radius)
    elif window_radius:
        attend = LocalAttention(cu_seqlens, heads, device, query_rows, window_radius)
    else:
        attend = PaddedAttention(cu_seqlens, heads, device, query_rows)
    if spec.theta is None:
        return attend
    rotate_keys = rotate_queries = Rotation(batch.positions, spec.theta, head_width, device)
    if query_rows is not None:
        rotate_queries = Rotation(batch.positions[query_rows], spec.theta, head_width, device)
    return lambda query, key, value, rate: attend(
        rotate_queries(query), rotate_keys(key), value, rate
    )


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


class Rotation:
    def __init__(
        self, positions: Ints, theta: float, head_width: int, device: torch.device
    ) -> None:
        cos, sin = cos_sin(int(positions.max()) + 1, theta, head_width, device)
        rows = to_device(positions, device)
        self._cos = cos.repeat(1, 1, 2).index_select(0, rows)
        self._sin = sin.index_select(0, rows)

    def __call__(self, x: Tensor) -> Tensor:
        rotated: Tensor = _Rotate.apply(x, self._cos, self._sin)  # type: ignore[no-untyped-call]
        return rotated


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
    rotated = heads * cos
    # Not `addcmul`, which rounds differently from transformers; a deep model magnifies that.
    rotated[..., :half].sub_(heads[..., half:] * sin, alpha=direction)
    rotated[..., half:].add_(heads[..., :half] * sin, alpha=direction)
    return rotated.view(x.shape).to(x.dtype)
