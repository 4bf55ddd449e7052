"""What all masking strategies share: their settings, and the replacing of what they select."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from maskwright.arrays import Arrays, Floats, Ints, Pool
from maskwright.errors import flag, require, require_positive, require_share
from maskwright.options.training import MaskOptions
from maskwright.tokenizer.core import Tokenizer


class MaskSettings(MaskOptions):
    """The masking options, with every open one settled."""

    masking: str = "dynamic"
    mask_rate: float = 0.15
    mask_share: float = 0.8
    random_share: float = 0.1

    def __post_init__(self) -> None:
        for name, rate in (("mask_rate", self.mask_rate), ("mask_rate_end", self.mask_rate_end)):
            require(
                rate is None or 0 < rate <= 1,
                f"{flag(name)} must be above 0 and at most 1, not {rate} (15% is 0.15)",
            )
        require_share(
            mask_share=self.mask_share,
            random_share=self.random_share,
            typhoon_spread=self.typhoon_spread,
            typhoon_smoothing=self.typhoon_smoothing,
        )
        require(
            self.mask_share + self.random_share <= 1 + 1e-9,
            f"--mask-share {self.mask_share} and --random-share {self.random_share} exceed 1",
        )
        require_positive(static_copies=self.static_copies, typhoon_smoothing=self.typhoon_smoothing)

    def rate_at(self, progress: float) -> float:
        end = self.mask_rate if self.mask_rate_end is None else self.mask_rate_end
        return self.mask_rate + (end - self.mask_rate) * min(progress, 1.0)


@dataclass(frozen=True)
class Selection:
    positions: Ints  # ascending
    groups: Ints | None = None  # positions with equal numbers are replaced in the same way


@dataclass(frozen=True)
class Masked:
    original_ids: Ints
    input_ids: Ints
    positions: Ints  # every target: masked, randomised or kept


class Strategy(ABC):
    # Where the published method fixes a setting differently from a recipe. Flags still win.
    defaults: ClassVar[MaskOptions] = MaskOptions()
    learns: ClassVar[str | None] = None  # the loss whose gradients `observe` must see: mlm or task

    def __init__(self, settings: MaskSettings, tokenizer: Tokenizer, token_counts: Ints) -> None:
        self.settings = settings
        self.tokenizer = tokenizer

    @classmethod  # noqa: B027 - most strategies take any settings
    def check(cls, settings: MaskSettings) -> None:
        """Refuses settings that this strategy cannot honour."""

    @property
    def copies(self) -> int | None:
        """After how many epochs the inputs and their masks recur, if they do."""
        return None

    @abstractmethod
    def select(self, ids: Ints, rate: float, rng: np.random.Generator) -> Selection: ...

    def mask(self, ids: Ints, rate: float, rng: np.random.Generator) -> Masked:
        selection = self.select(ids, rate, rng)
        positions = selection.positions
        fates, picks = rng.random((2, len(positions)))
        if selection.groups is not None:
            fates = fates[selection.groups]
        hidden = self.settings.mask_share
        ordinary = self.tokenizer.ordinary_ids
        others = np.where(
            fates < hidden + self.settings.random_share,
            ordinary[(picks * len(ordinary)).astype(np.int64)],
            ids[positions],
        )
        input_ids = ids.copy()
        input_ids[positions] = np.where(fates < hidden, self.tokenizer.special.mask, others)
        return Masked(ids, input_ids, positions)

    def eligible(self, ids: Ints) -> Ints:
        return np.flatnonzero(~self.tokenizer.is_special[ids])

    def observe(self, original_ids: Ints, positions: Ints, sensitivity: Floats) -> None:  # noqa: B027
        """Sees, for each token of a micro-batch, the loss's gradient along its own vector."""

    def finish_update(self, pool: Pool = np.asarray) -> None:  # noqa: B027
        """Follows the last `observe` of an update that was applied."""

    def report(self) -> str | None:
        """What it has learned, as a table for the run folder."""
        return None

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:  # noqa: B027
        """Takes back what `state` gave."""


def draw_share(count: int, rate: float, rng: np.random.Generator) -> Ints:
    """Some of `range(count)`, ascending, whose number has the mean `rate * count` exactly."""
    return np.sort(rng.permutation(count)[: int(rate * count + rng.random())])
