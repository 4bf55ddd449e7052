"""Word vectors from counts: tokens that have like neighbours get like vectors."""

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Ints

_WEIGHT_BY_OFFSET = {1: 1.0, -1: 1.0, 2: 0.6, -2: 0.6}
_CONTEXTS = 512  # neighbours that are told apart; all rarer ones count as one
_MOST_WORDS, _LEAST_COUNT = 32_768, 2


def counted_vectors(text: Ints, width: int) -> tuple[Ints, Tensor]:
    """The tokens that recur, and a vector of unit deviation for each. It draws from torch."""
    counts = np.bincount(text)
    by_count = np.argsort(-counts, kind="stable")
    words = by_count[: min(_MOST_WORDS, int((counts >= _LEAST_COUNT).sum()))]
    if len(words) < 2:
        return words[:0], torch.zeros(0, width)
    ranks = np.argsort(by_count)[text]
    contexts = min(max(_CONTEXTS, width // 2), len(words))
    profiles = torch.cat(
        [
            _profiles(ranks, offset, len(words), contexts) * weight
            for offset, weight in _WEIGHT_BY_OFFSET.items()
        ],
        1,
    )
    # A frequent word's profile is surer, and so has more say in which directions are kept.
    says = torch.from_numpy(counts[words]).float()[:, None] ** 0.25
    profiles.sub_(says.square().T @ profiles / says.square().sum()).mul_(says)
    rank = min(width, *profiles.shape)
    left, values, _ = torch.svd_lowrank(profiles, rank)
    # Turned at random, so that no coordinate of the model carries more than another.
    turn = torch.linalg.qr(torch.randn(width, rank)).Q.T
    vectors = (left * values.sqrt()) @ turn
    return words, torch.nn.functional.normalize(vectors, dim=1) * width**0.5


def _profiles(ranks: Ints, offset: int, words: int, contexts: int) -> Tensor:
    """[words, contexts]: the root of how often each stands there, with common contexts damped."""
    own, other = (
        (ranks[:-offset], ranks[offset:]) if offset > 0 else (ranks[-offset:], ranks[:offset])
    )
    cells = np.minimum(own, words) * contexts + np.minimum(other, contexts - 1)
    table = np.bincount(cells, minlength=(words + 1) * contexts).reshape(-1, contexts)[:words]
    pairs = torch.from_numpy(table).float()
    overall = pairs.sum(0) / pairs.sum().clamp(min=1) + 1e-4
    return (pairs / (pairs.sum(1, keepdim=True) + 1)).sqrt_().div_(overall**0.25)
