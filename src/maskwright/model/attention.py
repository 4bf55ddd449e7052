"""Attention over a packed batch: the one place that knows what each device needs."""

from typing import TypeAlias

import torch

from maskwright.arrays import Ints
from maskwright.model.config import EncoderConfig
from maskwright.model.packed_attention import PackedAttention, has_packed_kernel
from maskwright.model.padded_attention import PaddedAttention

Attention: TypeAlias = PackedAttention | PaddedAttention


def plan_attention(
    config: EncoderConfig,
    bounds: Ints,
    device: torch.device,
    dtype: torch.dtype,
    query_rows: Ints | None = None,
) -> Attention:
    packed = has_packed_kernel(device, dtype, config.width // config.heads)
    return (PackedAttention if packed else PaddedAttention)(
        bounds, config.heads, device, query_rows
    )
