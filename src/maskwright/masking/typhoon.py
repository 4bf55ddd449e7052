"""Typhoon: a masking rate for each token type, learned from gradients as training goes."""

from typing import ClassVar

import numpy as np

from maskwright.arrays import Arrays, Floats, Ints, Pool
from maskwright.errors import require
from maskwright.masking.strategy import MaskSettings, Selection, Strategy
from maskwright.options.training import MaskOptions
from maskwright.tokenizer.core import Tokenizer

_REPORTED = 30


class Typhoon(Strategy):
    """Reading A: scores a token type by its mean gradient when masked minus when visible."""

    defaults = MaskOptions(mask_rate=0.3, mask_share=1.0, random_share=0)
    learns: ClassVar[str | None] = "mlm"

    def __init__(self, settings: MaskSettings, tokenizer: Tokenizer, token_counts: Ints) -> None:
        super().__init__(settings, tokenizer, token_counts)
        counts = np.where(tokenizer.is_special, 0, token_counts[: tokenizer.size])
        self.frequencies = counts / max(counts.sum(), 1)
        self.scores = np.zeros(tokenizer.size)
        self.seen = np.zeros(tokenizer.size, np.bool_)
        # Sums and counts per token type for this update. Last axis: visible, masked.
        self._totals = np.zeros((2, tokenizer.size, 2))
        self._sums, self._counts = self._totals
        self.calibrate()

    @classmethod
    def check(cls, settings: MaskSettings) -> None:
        highest = max(settings.mask_rate, settings.mask_rate_end or 0)
        require(
            highest <= 1 - settings.typhoon_spread + 1e-9,
            f"--masking typhoon needs --mask-rate ({highest}) and --typhoon-spread "
            f"({settings.typhoon_spread}) to sum to at most 1, or some rates would pass 100%",
        )

    def rates(self, budget: float) -> Floats:
        return budget * self._relative_rates

    def select(self, ids: Ints, rate: float, rng: np.random.Generator) -> Selection:
        return Selection(np.flatnonzero(rng.random(len(ids)) < rate * self._relative_rates[ids]))

    def observe(self, original_ids: Ints, positions: Ints, sensitivity: Floats) -> None:
        cells = 2 * original_ids.astype(np.int64)
        cells[positions] += 1
        np.add.at(self._sums.reshape(-1), cells, sensitivity.astype(np.float64))
        np.add.at(self._counts.reshape(-1), cells, 1.0)

    def finish_update(self, pool: Pool = np.asarray) -> None:
        sums, counts = pool(self._totals)
        types = np.flatnonzero((counts[:, 0] + counts[:, 1] > 0) & ~self.tokenizer.is_special)
        visible, masked = (sums[types] / np.maximum(counts[types], 1)).T
        new = self.settings.typhoon_smoothing if self.seen.any() else 1.0
        self.scores[types] = (1 - new) * self.scores[types] + new * (masked - visible)
        self.seen[types] = True
        self._totals.fill(0)
        self.calibrate()

    def calibrate(self) -> None:
        """Turns scores into relative rates whose mean over the training text is 1."""
        scaled = np.ones(len(self.scores))
        scored = self.scores[self.seen]
        if len(scored) and (width := np.ptp(scored)) > 0:
            scaled[self.seen] = (scored - scored.min()) / width
        spread = self.settings.typhoon_spread
        weights = np.where(self.tokenizer.is_special, 0, 1 - spread + spread * scaled)
        # Not np.dot, which wakes NumPy's BLAS threads to compete with torch's.
        self._relative_rates: Floats = weights / ((self.frequencies * weights).sum() or 1.0)

    def report(self) -> str:
        rates = self.rates(self.settings.rate_at(1.0))
        ranked = sorted(np.flatnonzero(self.seen).tolist(), key=lambda index: -rates[index])
        lines = []
        for title, types in (("Most masked", ranked), ("Least masked", ranked[::-1])):
            lines += [title, f"{'rate':>7} {'score':>11} {'of text':>9} {'id':>7}  token"]
            lines += [
                f"{rates[i]:7.1%} {self.scores[i]:11.3e} {self.frequencies[i]:9.4%} {i:7}  "
                f"{self.tokenizer.decode([i])!r}"
                for i in types[:_REPORTED]
            ]
            lines.append("")
        return "\n".join(lines)

    def state(self) -> Arrays:
        return {"scores": self.scores, "seen": self.seen}

    def restore(self, state: Arrays) -> None:
        self.scores, self.seen = state["scores"].copy(), state["seen"].copy()
        self.calibrate()


class SignedTaskTyphoon(Typhoon):
    """Scores a token type by the first-order rise in task loss when the token is removed.

    No position is masked, so reading A's difference is already minus the mean gradient.
    """

    learns = "task"


class TaskTyphoon(SignedTaskTyphoon):
    """Scores a token type by the mean magnitude of the task gradient."""

    def observe(self, original_ids: Ints, positions: Ints, sensitivity: Floats) -> None:
        super().observe(original_ids, positions, -np.abs(sensitivity))


READINGS: dict[str, type[Typhoon]] = {
    "a": Typhoon,
    "b": TaskTyphoon,
    "b-signed": SignedTaskTyphoon,
}
