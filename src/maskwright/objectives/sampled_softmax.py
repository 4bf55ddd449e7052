"""Sampled softmax for the masked-LM loss, since the full one dominates a narrow model's cost.

Each token is sampled independently and weighted by its inverse probability, so the softmax's
denominator is unbiased. A row's own target is always included, exactly once.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from maskwright.arrays import Floats, Ints
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.model.kernels.compute import to_device

_SMOOTHING = 0.75
_MASKED_LOGIT = -1e4  # a logit that fp16 can hold


@dataclass(frozen=True)
class VocabularySample:
    """The tokens sampled for a whole step, so that micro-batching does not change the gradient."""

    ids: Ints  # ascending
    log_weights: Floats

    def summed_loss(self, model: Model, states: Tensor, targets: Ints) -> Tensor:
        head, spare = model.head(MaskedLmHead), len(self.ids)
        ids = np.concatenate([self.ids, [0], targets])  # an extra column for unsampled targets
        sizes = [spare + 1, len(targets)]
        vectors = model.encoder.embeddings.token_embeddings(ids)
        embeddings, own_embeddings = vectors.split_with_sizes(sizes)
        biases = head.bias.index_select(0, on_device_of(states, ids))
        bias, own_bias = biases.split_with_sizes(sizes)
        shifts = np.append(self.log_weights, _MASKED_LOGIT).astype(np.float32)
        with head.compute.autocast(states.device):
            hidden = head.transform(states)
            logits = functional.linear(hidden, embeddings, bias + to_device(shifts, states.device))
        places = np.searchsorted(self.ids, targets)
        columns = on_device_of(states, np.where(ids[places] == targets, places, spare))
        own = (hidden * own_embeddings).sum(1) + own_bias
        logits = logits.float().scatter_(1, columns[:, None], own[:, None])
        return functional.cross_entropy(logits, columns, reduction="sum")


class VocabularySampler:
    def __init__(self, token_counts: Ints, size: int) -> None:
        """Sets probabilities proportional to smoothed counts, capped at 1, that sum to `size`."""
        weights = (token_counts + 1.0) ** _SMOOTHING
        descending = np.sort(weights)[::-1]
        # If the top n are capped at 1, scales[n] makes the rest sum to `size` - n.
        scales = (size - np.arange(len(descending))) / np.cumsum(descending[::-1])[::-1]
        self.chances = np.minimum(1, weights * scales[np.argmax(descending * scales <= 1)])

    def draw(self, rng: np.random.Generator) -> VocabularySample:
        ids = np.flatnonzero(rng.random(len(self.chances)) < self.chances)
        return VocabularySample(ids, -np.log(self.chances[ids]))
