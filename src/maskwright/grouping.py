"""Cutting a stream into groups of bounded size."""

from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item", bound=Sized)
_Any = TypeVar("_Any")


def in_batches(items: Iterable[_Any], count: int) -> Iterator[list[_Any]]:
    rest = iter(items)
    while batch := list(islice(rest, count)):
        yield batch


def by_budget(items: Iterable[_Item], budget: int) -> Iterator[list[_Item]]:
    """Consecutive groups whose lengths sum to at most `budget`, but never of less than one item."""
    group: list[_Item] = []
    used = 0
    for item in items:
        if group and used + len(item) > budget:
            yield group
            group, used = [], 0
        group.append(item)
        used += len(item)
    if group:
        yield group
