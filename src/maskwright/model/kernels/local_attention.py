"""Attention within a window, in time and memory that grow with the length and not its square.

A long sequence is cut into blocks. Each takes a copy of the keys that its queries can reach, and
is then attended to as a short sequence of its own.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Ints, bounds_of
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.padded_attention import PaddedAttention

_SHORTEST_BLOCK = 64


class LocalAttention:
    def __init__(
        self, bounds: Ints, heads: int, device: torch.device, query_rows: Ints | None, reach: int
    ) -> None:
        block, lengths = max(2 * reach, _SHORTEST_BLOCK), np.diff(bounds)
        self._copied: Tensor | None = None
        if lengths.max() > 2 * block:  # below that, the copies would cost more than they save
            starts = np.concatenate(
                [np.arange(start, end, block) for start, end in pairwise(bounds)]
            )
            owners = np.searchsorted(bounds, starts, side="right") - 1
            firsts = np.maximum(starts - reach, bounds[owners])
            sizes = np.minimum(starts + block + reach, bounds[owners + 1]) - firsts
            rows = np.arange(bounds[-1]) if query_rows is None else query_rows
            bounds = bounds_of(sizes)
            shifts = bounds[:-1] - firsts  # from a row to its copy in each block
            self._copied = to_device(np.arange(bounds[-1]) - np.repeat(shifts, sizes), device)
            query_rows = rows + shifts[np.searchsorted(starts, rows, side="right") - 1]
        self._attend = PaddedAttention(bounds, heads, device, query_rows, reach)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        if self._copied is not None:
            key, value = key.index_select(0, self._copied), value.index_select(0, self._copied)
        return self._attend(query, key, value, dropout)
