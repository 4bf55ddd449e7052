"""Names for the kinds of NumPy array that pass between the parts."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_Scalar = TypeVar("_Scalar", bound=np.generic)
Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Arrays: TypeAlias = dict[str, NDArray[Any]]
# Sums an array with its counterparts from the other parts of an update, wherever those ran.
Pool: TypeAlias = Callable[[Floats], Floats]


def bounds_of(lengths: Ints | list[int]) -> Ints:
    """Returns the start offset of each of several consecutive runs, and then the total."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Returns so many consecutive numbers from each start, end to end."""
    bounds = bounds_of(lengths)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)


def parts(values: NDArray[_Scalar], bounds: Ints) -> list[NDArray[_Scalar]]:
    """Like `np.split`, which is much slower for many parts."""
    return [values[start:end] for start, end in pairwise(bounds.tolist())]
