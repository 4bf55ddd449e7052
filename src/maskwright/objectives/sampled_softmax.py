"""Sampled softmax for the masked-LM loss, since the full one dominates a narrow model's cost.

Each token is sampled independently and weighted by its inverse probability, so the softmax's
denominator is unbiased. A row's own target is always included, exactly once.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from maskwright.arrays import Floats, Ints
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import ALIGNMENT, MaskedLmHead, Model
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.shapes import IGNORED, keeps_shapes, padded, padded_indices

_SMOOTHING = 0.75
_DEVIATIONS = 5  # of a sample's size, which the steady number of columns allows for
_MASKED_LOGIT = -1e4  # a logit that fp16 can hold


@dataclass(frozen=True)
class VocabularySample:
    """The tokens sampled for a whole step, so that micro-batching does not change the gradient."""

    ids: Ints  # ascending
    log_weights: Floats
    steady_columns: int = 0  # that nearly every sample fits in

    def summed_loss(self, model: Model, states: Tensor, targets: Ints) -> Tensor:
        head, device, spare = model.head(MaskedLmHead), states.device, len(self.ids)
        places = np.searchsorted(self.ids, targets)
        # A target that was not sampled takes the first spare column.
        columns = np.where(np.append(self.ids, 0)[places] == targets, places, spare)
        with head.compute.autocast(device):
            is_steady = head.compute.compiles or not states.is_cpu or keeps_shapes(device)
            width = max(spare + 1, self.steady_columns * is_steady)
            shifts = np.full(width, _MASKED_LOGIT, np.float32)
            shifts[:spare] = self.log_weights
            blanks = np.zeros(width - spare, np.int64)
            ids = np.concatenate([self.ids, blanks, padded_indices(targets, device)])
            sizes = [width, len(ids) - width]
            embeddings, own = model.encoder.embeddings.token_embeddings(ids).split_with_sizes(sizes)
            bias, own_bias = head.bias.index_select(0, on_device_of(states, ids)).split_with_sizes(
                sizes
            )
            rows = padded(states), own, own_bias, padded(on_device_of(states, columns), IGNORED)
            bias = bias + to_device(shifts, device)
            return head.compute.run(_summed_loss, head, *rows, embeddings=embeddings, bias=bias)


def _summed_loss(
    head: MaskedLmHead,
    states: Tensor,
    own_embeddings: Tensor,
    own_bias: Tensor,
    columns: Tensor,
    embeddings: Tensor,
    bias: Tensor,
) -> Tensor:
    hidden = head.transform(states)
    logits = functional.linear(hidden, embeddings, bias).float()
    own, at = ((hidden * own_embeddings).sum(1) + own_bias)[:, None], columns[:, None]
    if torch.compiler.is_compiling():  # which fuses this into the softmax, but not a scatter
        logits = torch.where(torch.arange(len(bias), device=at.device) == at, own, logits)
    else:
        logits = logits.scatter_(1, at.clamp(min=0), own)
    return functional.cross_entropy(logits, columns, reduction="sum")


class VocabularySampler:
    def __init__(self, token_counts: Ints, size: int) -> None:
        """Sets probabilities proportional to smoothed counts, capped at 1, that sum to `size`."""
        weights = (token_counts + 1.0) ** _SMOOTHING
        descending = np.sort(weights)[::-1]
        # If the top n are capped at 1, scales[n] makes the rest sum to `size` - n.
        scales = (size - np.arange(len(descending))) / np.cumsum(descending[::-1])[::-1]
        self.chances = np.minimum(1, weights * scales[np.argmax(descending * scales <= 1)])
        most = size + 1 + int(_DEVIATIONS * np.sqrt(np.sum(self.chances * (1 - self.chances))))
        self._columns = most + -most % ALIGNMENT

    def draw(self, rng: np.random.Generator) -> VocabularySample:
        ids = np.flatnonzero(rng.random(len(self.chances)) < self.chances)
        return VocabularySample(ids, -np.log(self.chances[ids]), self._columns)
