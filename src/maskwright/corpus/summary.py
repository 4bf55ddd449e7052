"""Corpus-wide statistics for training. Large corpora store them to avoid a scan per run."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors import numpy as stored_arrays

from maskwright.arrays import Ints
from maskwright.errors import InputError, first_line

LOWEST_DOCUMENTS = 50_000


@dataclass(frozen=True)
class Summary:
    token_counts: Ints
    # Every passage of the documents with the lowest hashes, from which held-out text is chosen.
    documents: Ints
    passages: Ints
    sizes: Ints

    @classmethod
    def of(cls, tokens: Iterable[Ints], index: Iterable[tuple[int, NDArray[np.void]]]) -> "Summary":
        """Builds a summary from chunks. Each index chunk comes with its first passage's number."""
        counts = np.zeros(0, np.int64)
        for part in tokens:
            earlier, counts = counts, np.bincount(part, minlength=len(counts))
            counts[: len(earlier)] += earlier
        lowest, ceiling = np.zeros((3, 0), np.int64), np.iinfo(np.int64).max
        for start, rows in index:
            near = np.flatnonzero(rows["document"] <= ceiling)
            lowest = np.hstack([lowest, [rows["document"][near], start + near, rows["size"][near]]])
            if len(distinct := np.unique(lowest[0])) > LOWEST_DOCUMENTS:
                ceiling = distinct[LOWEST_DOCUMENTS - 1]
                lowest = lowest[:, lowest[0] <= ceiling]
        return cls(counts, *map(np.ascontiguousarray, lowest))

    @classmethod
    def load(cls, path: Path) -> "Summary":
        try:
            return cls(**stored_arrays.load(path.read_bytes()))
        except (SafetensorError, TypeError) as error:
            raise InputError(
                f"{path}: is damaged, and can be deleted: {first_line(error)}"
            ) from None

    def save(self, path: Path) -> None:
        path.write_bytes(stored_arrays.save(vars(self)))
