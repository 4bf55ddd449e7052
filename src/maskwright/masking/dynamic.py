"""RoBERTa's dynamic masking: a new mask every time an input is used."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from maskwright.arrays import Ints, bounds_of, parts, ranges
from maskwright.masking.strategy import Masked, Selection, Strategy, draw_share


class Dynamic(Strategy):
    def select(self, ids: Ints, rate: float, rng: np.random.Generator) -> Selection:
        eligible = self.eligible(ids)
        return Selection(eligible[draw_share(len(eligible), rate, rng)])

    def mask_all(
        self, inputs: Sequence[Ints], rate: float, rngs: Iterable[np.random.Generator]
    ) -> list[Masked]:
        """Only the draws are made input by input, which keeps a GPU fed from one core."""
        if not inputs:
            return []
        ids, bounds = np.concatenate(inputs), bounds_of(list(map(len, inputs)))
        eligible = self.eligible(ids)
        edges = np.searchsorted(eligible, bounds)
        expected = rate * np.diff(edges)
        # An input draws one number to round its count, and then two for each chosen token.
        slots = bounds_of(3 + 2 * expected.astype(np.int64))
        drawn = np.empty(slots[-1])
        for rng, (a, b), (c, d) in zip(rngs, _pairs(edges), _pairs(slots), strict=True):
            rng.shuffle(eligible[a:b])
            rng.random(out=drawn[c:d])
        counts = np.minimum((expected + drawn[slots[:-1]]).astype(np.int64), np.diff(edges))
        rows = np.sort(eligible[ranges(edges[:-1], counts)])
        at = ranges(slots[:-1] + 1, counts)
        input_ids = self._corrupted(ids, rows, drawn[at], drawn[at + np.repeat(counts, counts)])
        positions = rows - np.repeat(bounds[:-1], counts)
        return list(
            map(Masked, inputs, parts(input_ids, bounds), parts(positions, bounds_of(counts)))
        )


def _pairs(bounds: Ints) -> Iterable[tuple[int, int]]:
    return pairwise(bounds.tolist())
