"""Holding out validation examples from a training file."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from maskwright.errors import require

_MAX_DEFAULT_ROWS = 2000
_DEFAULT_FRACTION = 0.1


def normalised(key: str) -> str:
    return " ".join(key.casefold().split())


def linked(keys: Sequence[str], groups: Sequence[str | None]) -> list[list[int]]:
    """Groups the rows that share a key or a group, directly or transitively."""
    from scipy.sparse import coo_array, csgraph

    # An edge joins each row to the first row with its key, and to the first of its group.
    first: dict[tuple[int, str], int] = {}
    edges = [
        (row, first.setdefault((kind, tie), row))
        for row, ties in enumerate(zip(keys, groups, strict=True))
        for kind, tie in enumerate(ties)
        if tie is not None
    ]
    ends = np.array(edges, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(edges)), ends), shape=(len(keys), len(keys)))
    sets = defaultdict(list)
    for row, component in enumerate(csgraph.connected_components(graph, directed=False)[1]):
        sets[component].append(row)
    return list(sets.values())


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
    keys = list(map(normalised, keys))
    share = share or min(_DEFAULT_FRACTION, _MAX_DEFAULT_ROWS / len(keys))
    sets = linked(keys, groups)
    sets.sort(key=lambda rows: _draw(seed, min(keys[row] for row in rows)))
    totals, taken = Counter(strata), Counter[Hashable]()
    wanted = {stratum: max(share * total, 1.0) for stratum, total in totals.items()}
    if len(totals) > 0.5 * len(keys) * share + 2:  # too many strata to hold one of each
        wanted = {stratum: share * total for stratum, total in totals.items()}
    held: set[int] = set()
    # If the first pass holds out too few rows, a second adds the smallest sets.
    for filling in (False, True):
        for rows in sorted(sets, key=len) if filling else sets:
            if filling and len(held) >= 0.8 * share * len(keys):
                break
            added = Counter(strata[row] for row in rows)
            if rows[0] in held or any(taken[s] + n >= totals[s] for s, n in added.items()):
                continue
            # Take the set unless it raises the squared error of the strata's counts.
            if sum(n * (2 * (taken[s] - wanted[s]) + n) for s, n in added.items()) <= 0 or (
                filling and (not held or len(held) + len(rows) <= 2 * share * len(keys))
            ):
                held.update(rows)
                taken += added
    require(
        held,
        "no rows can be held out for validation: there are too few, or duplicates and --group "
        "tie them all together; name a validation file with --valid",
    )
    return held


def _draw(seed: int, key: str) -> bytes:
    return hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest()
