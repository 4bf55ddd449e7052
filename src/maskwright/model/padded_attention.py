"""Attention where no packed kernel serves: sequences of similar length go into padded groups.

On a CPU the groups are small enough for their scores to stay in the processor's cache.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from maskwright.arrays import Ints, bounds_of
from maskwright.model.dropout import keep_mask
from maskwright.model.tuning import is_hand_tuned, to_device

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
    """No row is read twice, so the gradient is the opposite gather, not a slow scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: _Gather, back: _Gather) -> Tensor:
        ctx.back = back
        return there(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back(gradient), None, None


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
        self.spread, self.collect = _Gather.of(slots, device), _Gather.of(origins, device)

    def pad(self, packed: Tensor) -> list[Tensor]:
        size = packed.shape[1] // self.heads
        slots = _Rearrange.apply(packed.view(-1, size), self.spread, self.collect)  # type: ignore[no-untyped-call]
        if len(self.shapes) == 1:
            return [slots.view(*self.shapes[0], size)]
        parts = slots.split([count * heads * length for count, heads, length in self.shapes])
        return [part.view(*shape, size) for part, shape in zip(parts, self.shapes, strict=True)]

    def pack(self, groups: list[Tensor]) -> Tensor:
        size = groups[0].shape[-1]
        parts = [group.reshape(-1, size) for group in groups]
        slots = torch.cat(parts) if len(parts) > 1 else parts[0]
        packed: Tensor = _Rearrange.apply(slots, self.collect, self.spread)  # type: ignore[no-untyped-call]
        return packed.view(-1, self.heads * size)


class PaddedAttention:
    """Planned once for a batch, then called by each layer."""

    def __init__(
        self, bounds: Ints, heads: int, device: torch.device, query_rows: Ints | None = None
    ) -> None:
        """With `query_rows`, queries and results are those rows alone, in that order."""
        total, lengths = int(bounds[-1]), np.diff(bounds)
        rows = np.arange(total) if query_rows is None else query_rows
        owners = np.searchsorted(bounds, rows, side="right") - 1
        asked = np.bincount(owners, minlength=len(lengths))

        limit = _CPU_GROUP_SCORES // heads if device.type == "cpu" else np.inf
        groups = list(_similar_lengths(lengths, asked, limit))
        keys = [_slots(bounds[group], lengths[group]) for group in groups]
        self._keys = _Padding(keys, total, heads, device)
        self._queries = self._keys
        if query_rows is not None:
            by_owner, query_bounds = np.argsort(owners, kind="stable"), bounds_of(asked)
            queries = [_slots(query_bounds[group], asked[group]) for group in groups]
            queries = [np.where(slots < 0, -1, by_owner[slots]) for slots in queries]
            self._queries = _Padding(queries, len(rows), heads, device)
        self._biases = [_key_bias(slots, device) for slots in keys]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        padded = self._queries.pad(query), self._keys.pad(key), self._keys.pad(value), self._biases
        return self._queries.pack([_attend(*group, dropout) for group in zip(*padded, strict=True)])


def _similar_lengths(lengths: Ints, queries: Ints, most_scores: float) -> Iterator[Ints]:
    """Groups of the sequences that have any query, longest first."""
    order = np.argsort(-lengths, kind="stable")
    order = order[queries[order] > 0]
    start = widest = 0
    for end, sequence in enumerate(order.tolist()):
        longest = lengths[order[start]]
        widest = max(widest, queries[sequence])
        full = (end + 1 - start) * longest * widest > most_scores
        if end > start and (full or lengths[sequence] < _SHORTEST_IN_GROUP * longest):
            yield order[start:end]
            start, widest = end, queries[sequence]
    yield order[start:]


def _slots(starts: Ints, counts: Ints) -> Ints:
    steps = np.arange(counts.max())
    return np.where(steps < counts[:, None], starts[:, None] + steps, -1)


def _key_bias(slots: Ints, device: torch.device) -> Tensor | None:
    if slots.min() >= 0:
        return None
    bias = np.where(slots < 0, np.float32(-np.inf), np.float32(0))
    return to_device(bias[:, None, None, :], device)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float) -> Tensor:
    if rate and is_hand_tuned(query):  # PyTorch's fused kernel for a CPU has no dropout
        result: Tensor = _WithDropout.apply(query, key, value, bias, rate)  # type: ignore[no-untyped-call]
        return result
    mask = None if bias is None else bias.to(query.dtype)
    return scaled_dot_product_attention(query, key, value, mask, dropout_p=rate)


def _product(left: Tensor, right: Tensor, scale: float) -> Tensor:
    """`scale * left @ right`, with no pass of its own for the scale."""
    flat = torch.baddbmm(
        left.new_zeros(()), left.flatten(0, 1), right.flatten(0, 1), beta=0, alpha=scale
    )
    return flat.view(*left.shape[:3], -1)


class _WithDropout(torch.autograd.Function):
    """Keeps the weights once, with a byte each for dropout. PyTorch's keeps three floats each."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float
    ) -> Tensor:
        scores = _product(query, key.mT, query.shape[-1] ** -0.5)
        weights = torch.softmax(scores if bias is None else scores.add_(bias), -1, out=scores)
        kept, ctx.scale = keep_mask(weights.shape, rate)
        ctx.save_for_backward(query, key, value, weights, kept)
        return _product(kept.to(weights.dtype).mul_(weights), value, ctx.scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value, weights, kept = ctx.saved_tensors
        used = kept.to(weights.dtype).mul_(weights)
        to_value = _product(used.mT, gradient, ctx.scale)
        # Softmax's gradient is w * (g - sum(w * g)); with dropout, `used` stands for w in w * g.
        to_scores = _product(gradient, value.mT, ctx.scale * query.shape[-1] ** -0.5).mul_(used)
        to_scores.addcmul_(weights, to_scores.sum(-1, keepdim=True), value=-1)
        return to_scores @ key, to_scores.mT @ query, to_value, None, None
