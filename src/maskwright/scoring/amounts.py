"""Scores of predicted numbers."""

import numpy as np

from maskwright.arrays import Floats
from maskwright.scoring.classes import mean


def pearson(first: Floats, second: Floats, weights: Floats) -> float:
    """0 where either side is constant."""
    if not np.ptp(first[weights > 0]) or not np.ptp(second[weights > 0]):
        return 0.0
    one, other = first - mean(first, weights), second - mean(second, weights)
    spread = np.sqrt(mean(one**2, weights) * mean(other**2, weights))
    return float(np.clip(mean(one * other, weights) / spread, -1, 1))


class Ranks:
    """Values sorted once, to be ranked under any weighting. Ties share their mean rank."""

    def __init__(self, values: Floats) -> None:
        self._level_of = np.unique(values, return_inverse=True)[1]

    def __call__(self, weights: Floats) -> Floats:
        sizes = np.bincount(self._level_of, weights)
        ranks: Floats = (sizes.cumsum() - sizes / 2)[self._level_of]
        return ranks
