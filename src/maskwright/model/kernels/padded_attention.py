"""Attention where FlashAttention is unavailable: sequences of similar length go into padded groups.

On a CPU the groups are small enough for their scores to stay in the processor's cache.
For windowed attention, a long sequence is cut into blocks. Each takes a copy of the keys in its
window, and is attended to as a short sequence, so that time and memory are linear in the length.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Flags, Ints, bounds_of
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.sdpa import attend

_CPU_GROUP_SCORES = 1 << 20
_SHORTEST_IN_GROUP = 0.75  # as a share of the longest


@dataclass(frozen=True)
class _Gather:
    """Row `i` of the result is row `sources[i]`, or zero where `i` is in `blanks`."""

    sources: Tensor
    blanks: Tensor

    @classmethod
    def of(cls, sources: Ints, device: torch.device) -> "_Gather":
        parts = np.maximum(sources, 0), np.flatnonzero(sources < 0)
        return cls(*(to_device(part, device) for part in parts))

    def __call__(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.sources).index_fill_(0, self.blanks, 0)


class _Rearrange(torch.autograd.Function):
    """Gathers rows. None is read twice, so the gradient is a gather too, not a slow scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, gather: _Gather, inverse: _Gather) -> Tensor:
        ctx.inverse = inverse
        return gather(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.inverse(gradient), None, None


class _Padding:
    """Moves between packed rows and one [sequences, heads, length, head width] tensor a group."""

    def __init__(self, groups: list[Ints], rows: int, heads: int, device: torch.device) -> None:
        """Each of `groups` is [sequences, length] and holds row numbers, with -1 for padding."""
        self.heads = heads
        self.shapes = [(len(group), heads, group.shape[1]) for group in groups]
        head = np.arange(heads)[:, None]
        slots = np.concatenate([(group[:, None] * heads + head).ravel() for group in groups])
        origins = np.full(rows * heads, -1)
        filled = np.flatnonzero(slots >= 0)
        origins[slots[filled]] = filled
        self.to_padded, self.to_packed = _Gather.of(slots, device), _Gather.of(origins, device)

    def pad(self, packed: Tensor) -> list[Tensor]:
        size = packed.shape[1] // self.heads
        slots = _Rearrange.apply(packed.view(-1, size), self.to_padded, self.to_packed)  # type: ignore[no-untyped-call]
        if len(self.shapes) == 1:
            return [slots.view(*self.shapes[0], size)]
        parts = slots.split([count * heads * length for count, heads, length in self.shapes])
        return [part.view(*shape, size) for part, shape in zip(parts, self.shapes, strict=True)]

    def pack(self, groups: list[Tensor]) -> Tensor:
        size = groups[0].shape[-1]
        parts = [group.reshape(-1, size) for group in groups]
        slots = torch.cat(parts) if len(parts) > 1 else parts[0]
        packed: Tensor = _Rearrange.apply(slots, self.to_packed, self.to_padded)  # type: ignore[no-untyped-call]
        return packed.view(-1, self.heads * size)


class PaddedAttention:
    def __init__(
        self,
        cu_seqlens: Ints,
        heads: int,
        device: torch.device,
        query_rows: Ints | None = None,
        window_radius: int | None = None,
    ) -> None:
        total, lengths = int(cu_seqlens[-1]), np.diff(cu_seqlens)
        rows = np.arange(total) if query_rows is None else query_rows
        owners = np.searchsorted(cu_seqlens, rows, side="right") - 1
        query_counts = np.bincount(owners, minlength=len(lengths))

        limit = _CPU_GROUP_SCORES // heads if device.type == "cpu" else np.inf
        groups = list(_similar_lengths(lengths, query_counts, limit))
        keys = [_slots(cu_seqlens[group], lengths[group]) for group in groups]
        self._keys = _Padding(keys, total, heads, device)
        self._queries, queries = self._keys, keys
        if query_rows is not None:
            by_owner, query_bounds = np.argsort(owners, kind="stable"), bounds_of(query_counts)
            queries = [_slots(query_bounds[group], query_counts[group]) for group in groups]
            queries = [np.where(slots < 0, -1, by_owner[slots]) for slots in queries]
            self._queries = _Padding(queries, len(rows), heads, device)
        self._biases = [
            _bias(_outside_window(np.where(q < 0, -1, rows[q]), k, window_radius), device)
            if window_radius
            else _bias(k[:, None] < 0, device)
            for q, k in zip(queries, keys, strict=True)
        ]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        padded = self._queries.pad(query), self._keys.pad(key), self._keys.pad(value), self._biases
        return self._queries.pack([attend(*group, dropout) for group in zip(*padded, strict=True)])


def _similar_lengths(lengths: Ints, queries: Ints, max_scores: float) -> Iterator[Ints]:
    """Yields groups of the sequences that have any query, longest first."""
    order = np.argsort(-lengths, kind="stable")
    order = order[queries[order] > 0]
    start = widest = 0
    for end, sequence in enumerate(order.tolist()):
        longest = lengths[order[start]]
        widest = max(widest, queries[sequence])
        full = (end + 1 - start) * longest * widest > max_scores
        if end > start and (full or lengths[sequence] < _SHORTEST_IN_GROUP * longest):
            yield order[start:end]
            start, widest = end, queries[sequence]
    yield order[start:]


def _slots(starts: Ints, counts: Ints) -> Ints:
    steps = np.arange(counts.max())
    return np.where(steps < counts[:, None], starts[:, None] + steps, -1)


def _outside_window(queries: Ints, keys: Ints, window_radius: int) -> Flags:
    """Returns a [sequences, queries, keys] mask. A padding query sees one key, to avoid NaN."""
    query_at = np.where(queries < 0, keys[:, :1], queries)[:, :, None]
    key_at = np.where(keys < 0, -window_radius - 1, keys)[:, None]
    offsets = query_at - key_at[:, :, :1]
    if keys.min() >= 0 and (offsets == offsets[0]).all():  # as in full inputs: one mask serves all
        query_at, key_at = query_at[:1], key_at[:1]
    masked: Flags = (key_at < query_at - window_radius) | (key_at > query_at + window_radius)
    return masked


def _bias(masked: Flags, device: torch.device) -> Tensor | None:
    if not masked.any():
        return None
    return to_device(np.where(masked, np.float32(-np.inf), np.float32(0))[:, None], device)


_SHORTEST_BLOCK = 64


class LocalAttention:
    def __init__(
        self,
        cu_seqlens: Ints,
        heads: int,
        device: torch.device,
        query_rows: Ints | None,
        window_radius: int,
    ) -> None:
        block, lengths = max(2 * window_radius, _SHORTEST_BLOCK), np.diff(cu_seqlens)
        self._copied: Tensor | None = None
        if lengths.max() > 2 * block:  # below that, the copies would cost more than they save
            starts = np.concatenate(
                [np.arange(start, end, block) for start, end in pairwise(cu_seqlens)]
            )
            owners = np.searchsorted(cu_seqlens, starts, side="right") - 1
            firsts = np.maximum(starts - window_radius, cu_seqlens[owners])
            sizes = np.minimum(starts + block + window_radius, cu_seqlens[owners + 1]) - firsts
            rows = np.arange(cu_seqlens[-1]) if query_rows is None else query_rows
            cu_seqlens = bounds_of(sizes)
            shifts = cu_seqlens[:-1] - firsts  # from a row to its copy in each block
            self._copied = to_device(np.arange(cu_seqlens[-1]) - np.repeat(shifts, sizes), device)
            query_rows = rows + shifts[np.searchsorted(starts, rows, side="right") - 1]
        self._attend = PaddedAttention(cu_seqlens, heads, device, query_rows, window_radius)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        if self._copied is not None:
            key, value = key.index_select(0, self._copied), value.index_select(0, self._copied)
        return self._attend(query, key, value, dropout)
