"""RoBERTa's dynamic masking: a new mask every time an input is used."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from maskwright.arrays import Ints, bounds_of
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
        eligible, chosen, draws = self.eligible(ids), [], []
        edges = pairwise(np.searchsorted(eligible, bounds).tolist())
        for (start, end), rng in zip(edges, rngs, strict=True):
            rng.shuffle(own := eligible[start:end])
            count = int(rate * (end - start) + rng.random())
            chosen.append(own[:count])
            draws.append(rng.random((2, count)))
        rows = np.sort(np.concatenate(chosen))
        input_ids = self._corrupted(ids, rows, *np.concatenate(draws, 1))
        cuts = np.searchsorted(rows, bounds)
        positions = rows - np.repeat(bounds[:-1], np.diff(cuts))
        each = zip(inputs, pairwise(bounds.tolist()), pairwise(cuts.tolist()), strict=True)
        return [Masked(one, input_ids[a:b], positions[c:d]) for one, (a, b), (c, d) in each]
