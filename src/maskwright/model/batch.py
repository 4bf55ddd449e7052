"""The packed batch: sequences laid end to end, with no padding. NumPy only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskwright.arrays import Ints, bounds_of


@dataclass(frozen=True)
class PackedBatch:
    ids: Ints
    cu_seqlens: Ints  # where each sequence starts, then where the last one ends
    positions: Ints  # from 0 in each sequence
    segments: Ints | None = None  # 1 in the second part of a pair; None where all are 0

    @classmethod
    def of(
        cls, sequences: Sequence[Ints], second_starts: Sequence[int | None] = ()
    ) -> "PackedBatch":
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        cu_seqlens = bounds_of(lengths)
        positions = np.arange(cu_seqlens[-1]) - np.repeat(cu_seqlens[:-1], lengths)
        segments = None
        if any(second_starts):
            starts = [start or n for start, n in zip(second_starts, lengths, strict=True)]
            segments = (positions >= np.repeat(starts, lengths)).astype(np.int64)
        return cls(
            np.concatenate(sequences).astype(np.int64, copy=False), cu_seqlens, positions, segments
        )

    @property
    def first_rows(self) -> Ints:
        return self.cu_seqlens[:-1]

    def rows(self, positions: Sequence[Ints]) -> Ints:
        """Returns the batch's rows for these positions of each sequence."""
        starts = np.repeat(self.first_rows, list(map(len, positions)))
        return starts + np.concatenate(positions, dtype=np.int64)
