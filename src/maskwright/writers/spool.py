"""Predictions kept on disk until all are known, since a table's columns depend on them all."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Self

from maskwright.tasks.prediction import Prediction


class Spool:
    """It can be read any number of times, though by one reader at once."""

    def __enter__(self) -> Self:
        self._file, self._count = tempfile.TemporaryFile(), 0
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, prediction: Prediction) -> None:
        pickle.dump(prediction, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[Prediction]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))
