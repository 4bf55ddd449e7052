"""What is kept of a model's outputs. A backend reduces them where it computed them.

Each is stated twice: in NumPy for one window, and in tensor methods for a batch on any device.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from maskwright.arrays import Floats, bounds_of
from maskwright.tasks.losses import floats_beside, indices_beside
from maskwright.tasks.pooling import Pooling, token_weights
from maskwright.tasks.windows import Window

if TYPE_CHECKING:
    from torch import Tensor

_token_weights = lru_cache(maxsize=1024)(token_weights)


@dataclass(frozen=True)
class Pooled:
    """One vector for a window, from its states."""

    modes: tuple[str, ...]

    def on_host(self, states: Floats, window: Window) -> Floats:
        return Pooling(self.modes).pooled(states)

    def on_device(self, states: Tensor, windows: Sequence[Window]) -> Tensor:
        import torch

        lengths = [len(window.output_positions) for window in windows]
        rows = torch.arange(len(states), device=states.device)
        starts = indices_beside(states, bounds_of(lengths)[:-1])

        def pooled(mode: str) -> Tensor:
            if mode == "max":
                return torch.nn.functional.embedding_bag(rows, states, starts, mode="max")
            each = np.concatenate([_token_weights(mode, length) for length in lengths])[:, 0]
            # Unlike `index_add`, this sums in a fixed order on a GPU.
            return torch.nn.functional.embedding_bag(
                rows, states, starts, mode="sum", per_sample_weights=floats_beside(states, each)
            )

        return torch.cat(list(map(pooled, self.modes)), 1)


@dataclass(frozen=True)
class HiddenTokens:
    """Two columns from logits: the hidden token's log-probability, and whether it is likeliest."""

    def on_host(self, logits: Floats, window: Window) -> Floats:
        assert window.hidden is not None
        own = np.take_along_axis(_log_softmax(logits), window.hidden[:, None], 1)
        return np.column_stack([own, logits.argmax(1) == window.hidden])

    def on_device(self, logits: Tensor, windows: Sequence[Window]) -> Tensor:
        import torch

        hidden = np.concatenate([one.hidden for one in windows if one.hidden is not None])
        ids = indices_beside(logits, np.pad(hidden, (0, len(logits) - len(hidden))))[:, None]
        own = logits.log_softmax(1).gather(1, ids)
        return torch.cat([own, logits.argmax(1, keepdim=True) == ids], 1)


@dataclass(frozen=True)
class Likeliest:
    """From logits: the log-probabilities of `ids` and of the `count` best, and the best's ids."""

    ids: tuple[int, ...]
    count: int
    vocabulary: int  # the tokenizer's size; the model may have extra rows

    def on_host(self, logits: Floats, window: Window) -> Floats:
        log_probs = _log_softmax(logits)[:, : self.vocabulary]
        best = np.argpartition(-log_probs, self.count - 1)[:, : self.count]
        scores = log_probs[:, list(self.ids)], np.take_along_axis(log_probs, best, 1)
        return np.column_stack([*scores, best])

    def on_device(self, logits: Tensor, windows: Sequence[Window]) -> Tensor:
        import torch

        log_probs = logits.log_softmax(1)[:, : self.vocabulary]
        asked = log_probs.index_select(1, indices_beside(logits, self.ids))
        return torch.cat([asked, *log_probs.topk(self.count)], 1)  # fp32 holds any id exactly

    def of_ids(self, rows: Floats, ids: Sequence[int]) -> Floats:
        """Returns the log-probability of each id in its own row."""
        return rows[range(len(rows)), [self.ids.index(one) for one in ids]]

    def best(self, row: Floats) -> list[tuple[int, float]]:
        scores, ids = row[len(self.ids) :].reshape(2, -1)
        return list(zip(ids.astype(np.int64).tolist(), scores.tolist(), strict=True))


Reduction: TypeAlias = Pooled | HiddenTokens | Likeliest


def _log_softmax(logits: Floats) -> Floats:
    below = logits - logits.max(-1, keepdims=True)
    result: Floats = below - np.log(np.exp(below).sum(-1, keepdims=True))
    return result
