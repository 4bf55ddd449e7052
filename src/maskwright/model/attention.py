"""Attention over a packed batch: the one place that knows what each device needs."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.model.batch import PackedBatch
from maskwright.model.kernels.local_attention import LocalAttention
from maskwright.model.kernels.packed_attention import PackedAttention, has_packed_kernel
from maskwright.model.kernels.padded_attention import PaddedAttention
from maskwright.model.rotary import Rotation
from maskwright.spec.config import EncoderConfig, Span

# From queries, keys, values and a rate of dropout. It is planned once, and serves many layers.
Attention: TypeAlias = Callable[[Tensor, Tensor, Tensor, float], Tensor]


def plan_attention(
    config: EncoderConfig,
    batch: PackedBatch,
    device: torch.device,
    dtype: torch.dtype,
    span: Span,
    query_rows: Ints | None = None,
) -> Attention:
    """With `query_rows`, queries and results are those rows alone, in that order."""
    bounds, heads, head_width = batch.bounds, config.heads, config.width // config.heads
    reach = span.reach if span.reach and span.reach < batch.positions.max() else None
    attend: Attention
    # The packed kernel's window takes it that every row has a query.
    if has_packed_kernel(device, dtype, head_width) and (reach is None or query_rows is None):
        attend = PackedAttention(bounds, heads, device, query_rows, reach)
    elif reach:
        attend = LocalAttention(bounds, heads, device, query_rows, reach)
    else:
        attend = PaddedAttention(bounds, heads, device, query_rows)
    if span.theta is None:
        return attend
    turn_keys = turn_queries = Rotation(batch.positions, span.theta, head_width, device)
    if query_rows is not None:
        turn_queries = Rotation(batch.positions[query_rows], span.theta, head_width, device)
    return lambda query, key, value, rate: attend(turn_queries(query), turn_keys(key), value, rate)
