"""Attention with no padding at all, by FlashAttention's kernel for sequences of mixed length."""

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Ints
from maskwright.model.kernels.compute import to_device

_MAX_HEAD_WIDTH = 128  # wider ones have no backward pass on some cards


def has_packed_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return (
        device.type == "cuda"
        and dtype != torch.float32
        and head_width % 8 == 0
        and head_width <= _MAX_HEAD_WIDTH
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and torch.backends.cuda.is_flash_attention_available()
    )


class PackedAttention:
    def __init__(
        self,
        cu_seqlens: Ints,
        heads: int,
        device: torch.device,
        query_rows: Ints | None = None,
        window_radius: int | None = None,
    ) -> None:
        self.heads = heads
        self._window = (
            {"window_size_left": window_radius, "window_size_right": window_radius}
            if window_radius
            else {}
        )
        self._orders: tuple[Tensor, Tensor] | None = None
        cu_seqlens_q = cu_seqlens
        if query_rows is not None:
            order = np.argsort(query_rows, kind="stable")
            cu_seqlens_q = np.searchsorted(query_rows[order], cu_seqlens)
            if (np.diff(query_rows) < 0).any():
                self._orders = to_device(order, device), to_device(np.argsort(order), device)
        both = cu_seqlens_q, cu_seqlens
        self._cu_seqlens = [to_device(one.astype(np.int32), device) for one in both]
        self._max_seqlens = [int(np.diff(one).max()) for one in both]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        if self._orders:
            query = query.index_select(0, self._orders[0])
        by_head = (rows.view(len(rows), self.heads, -1) for rows in (query, key, value))
        # `varlen_attn` has no dropout, so this calls the operator beneath it.
        lengths = *self._cu_seqlens, *self._max_seqlens
        output: Tensor = torch.ops.aten._flash_attention_forward(
            *by_head, *lengths, float(dropout), False, False, **self._window
        )[0].flatten(1)
        return output.index_select(0, self._orders[1]) if self._orders else output
