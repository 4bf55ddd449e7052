"""Masked inputs, one at a time and packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.inputs import Input
from maskwright.masking.strategy import Masked
from maskwright.model.batch import PackedBatch
from maskwright.spec.config import EncoderConfig

if TYPE_CHECKING:  # an exported model is evaluated without torch
    from maskwright.objectives.sampled_softmax import WordSample


@dataclass(frozen=True)
class MaskedInput:
    input: Input
    masked: Masked
    sample: "WordSample | None" = None  # in place of the whole vocabulary

    def __len__(self) -> int:
        return len(self.input)

    def flops(self, config: EncoderConfig) -> float:
        return len(self) * config.training_flops(len(self), len(self.masked.positions) / len(self))


@dataclass(frozen=True)
class MaskedBatch:
    packed: PackedBatch
    original_ids: Ints
    rows: Ints  # those with a target

    @classmethod
    def of(cls, examples: Sequence[MaskedInput]) -> "MaskedBatch":
        masked = [example.masked for example in examples]
        second_starts = [example.input.second_start for example in examples]
        packed = PackedBatch.of([one.input_ids for one in masked], second_starts)
        original_ids = np.concatenate([one.original_ids for one in masked])
        return cls(packed, original_ids, packed.rows([one.positions for one in masked]))

    @property
    def targets(self) -> Ints:
        return self.original_ids[self.rows]
