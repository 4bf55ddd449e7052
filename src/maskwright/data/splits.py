"""Holding out validation examples from a training file, once or in folds."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from maskwright.arrays import Ints, bounds_of
from maskwright.errors import require

_MAX_DEFAULT_ROWS = 2000
_DEFAULT_FRACTION = 0.1


def normalised(key: str) -> str:
    return " ".join(key.casefold().split())


class LinkedRows:
    """The sets of rows that share a key or a group, directly or transitively.

    They come in an order drawn from the seed and their keys, whatever the order of the rows.
    """

    def __init__(self, keys: Sequence[str], groups: Sequence[str | None], seed: int) -> None:
        draws = np.fromiter((_draw(seed, normalised(key)) for key in keys), np.uint64, len(keys))
        set_of: Ints = np.unique(draws, return_inverse=True)[1]
        if any(group is not None for group in groups):
            set_of = _joined_by_groups(set_of, keys, groups)
        self._rows, self._bounds = np.argsort(set_of, kind="stable"), bounds_of(np.bincount(set_of))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[list[int]]:
        return (self._rows[start:stop].tolist() for start, stop in pairwise(self._bounds))


def _joined_by_groups(set_of: Ints, keys: Sequence[str], groups: Sequence[str | None]) -> Ints:
    """Joins the sets that share a group. A joined set takes the place of its lowest key."""
    from scipy.sparse import coo_array, csgraph

    first: dict[str, int] = {}
    pairs = zip(set_of.tolist(), groups, strict=True)
    edges = [(one, first.setdefault(group, one)) for one, group in pairs if group is not None]
    graph = coo_array((np.ones(len(edges)), np.array(edges).T), shape=(set_of.max() + 1,) * 2)
    components = csgraph.connected_components(graph, directed=False)[1][set_of].tolist()
    lowest: dict[int, tuple[str, int]] = {}
    for component, key, place in zip(components, keys, set_of.tolist(), strict=True):
        own = normalised(key), place
        lowest[component] = min(own, lowest.get(component, own))
    return np.unique([lowest[one][1] for one in components], return_inverse=True)[1]


def held_out_rows(
    keys: Sequence[str],
    groups: Sequence[str | None],
    strata: Sequence[Hashable],
    share: float | None,
    seed: int,
) -> set[int]:
    """Holds out about `share` of each stratum, never all of it, regardless of row order.

    Stored runs resume only if this choice stays the same.
    """
    share = share or min(_DEFAULT_FRACTION, _MAX_DEFAULT_ROWS / len(keys))
    sets, totals, taken = LinkedRows(keys, groups, seed), Counter(strata), Counter[Hashable]()
    wanted = {stratum: max(share * total, 1.0) for stratum, total in totals.items()}
    if len(totals) > 0.5 * len(keys) * share + 2:  # too many strata to hold one of each
        wanted = {stratum: share * total for stratum, total in totals.items()}
    held: set[int] = set()
    enough = 0.8 * share * len(keys)

    def take(offered: Iterable[list[int]], filling: bool) -> None:
        for rows in offered:
            if filling and len(held) >= enough:
                break
            if not filling and not rows[1:] and taken[strata[rows[0]]] >= wanted[strata[rows[0]]]:
                continue  # the usual case in a large file, decided without the sums below
            added = Counter(strata[row] for row in rows)
            if rows[0] in held or any(taken[s] + n >= totals[s] for s, n in added.items()):
                continue
            # Take the set unless it raises the squared error of the strata's counts.
            if sum(n * (2 * (taken[s] - wanted[s]) + n) for s, n in added.items()) <= 0 or (
                filling and (not held or len(held) + len(rows) <= 2 * share * len(keys))
            ):
                held.update(rows)
                taken.update(added)

    take(sets, filling=False)
    if len(held) < enough:
        take(sorted(sets, key=len), filling=True)
    require(
        held,
        "no rows can be held out for validation: there are too few, or duplicates and --group "
        "tie them all together; name a validation file with --valid",
    )
    return held


def fold_of_rows(sets: LinkedRows, strata: Sequence[Hashable], folds: int) -> Ints:
    """Deals the sets out, largest first, so that each fold has its share of every stratum."""
    index = {stratum: number for number, stratum in enumerate(dict.fromkeys(strata))}
    counts, sizes = np.zeros((len(index), folds)), np.zeros(folds)
    fold_of = np.empty(len(strata), np.int64)
    for rows in sorted(sets, key=len, reverse=True):
        own = [index[strata[row]] for row in rows]
        fold_of[rows] = fold = np.lexsort((sizes, counts[own].sum(0)))[0]
        np.add.at(counts[:, fold], own, 1)
        sizes[fold] += len(rows)
    return fold_of


def _draw(seed: int, key: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest())
