"""RoBERTa's dynamic masking: a new mask every time an input is used."""

import numpy as np

from maskwright.arrays import Ints
from maskwright.masking.strategy import Selection, Strategy, draw_share


class Dynamic(Strategy):
    def select(self, ids: Ints, rate: float, rng: np.random.Generator) -> Selection:
        eligible = self.eligible(ids)
        return Selection(eligible[draw_share(len(eligible), rate, rng)])
