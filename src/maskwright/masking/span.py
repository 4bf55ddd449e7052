"""SpanBERT's masking: geometric-length spans of whole words, up to a token budget."""

import math
from bisect import bisect_right

import numpy as np

from maskwright.arrays import Ints
from maskwright.masking.strategy import Selection
from maskwright.masking.whole_word import WholeWord

LONGEST_SPAN = 10
_WEIGHTS = 0.8 ** np.arange(LONGEST_SPAN)
# Renormalised, not clamped: clamping would pile the tail on 10, and raise the mean from 3.8.
_CUMULATIVE = np.cumsum(_WEIGHTS / _WEIGHTS.sum())[:-1]


def span_lengths(count: int, rng: np.random.Generator) -> Ints:
    return 1 + _CUMULATIVE.searchsorted(rng.random(count), side="right")


class SpanMasking(WholeWord):
    def select(self, ids: Ints, rate: float, rng: np.random.Generator) -> Selection:
        eligible = self.eligible(ids)
        count = len(eligible)
        starts: list[int] = [*self.word_starts(ids)[eligible].nonzero()[0].tolist(), count]
        left = math.ceil(round(rate * count, 6))
        taken = bytearray(count)
        lengths = iter(span_lengths(left, rng).tolist())
        # The next unselected token of a random order is a uniform draw from the unselected.
        for anchor in rng.permutation(count).tolist():
            if not left:
                break
            if taken[anchor]:
                continue
            word = bisect_right(starts, anchor) - 1
            for index in range(starts[word], starts[min(word + next(lengths), len(starts) - 1)]):
                if left and not taken[index]:
                    taken[index] = 1
                    left -= 1
        positions = eligible[np.frombuffer(taken, np.bool_)]
        # Adjacent spans merge. Each span's group id is the index of its first position.
        shifted = positions - np.arange(len(positions))
        return Selection(positions, shifted.searchsorted(shifted))
