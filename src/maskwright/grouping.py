"""Cutting a stream into groups of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def in_batches(items: Iterable[_Item], count: int) -> Iterator[list[_Item]]:
    rest = iter(items)
    while batch := list(islice(rest, count)):
        yield batch


def by_budget(
    items: Iterable[_Item], budget: int, size: Callable[[Any], int] = len
) -> Iterator[list[_Item]]:
    """Yields consecutive groups whose sizes sum to at most `budget`, each of one item or more."""
    group: list[_Item] = []
    used = 0
    for item in items:
        own = size(item)
        if group and used + own > budget:
            yield group
            group, used = [], 0
        group.append(item)
        used += own
    if group:
        yield group
