"""A task's examples, encoded for training. Those of a large file are encoded as they are used."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from maskwright.arrays import Ints
from maskwright.data.examples import Example
from maskwright.grouping import in_batches
from maskwright.spec.config import EncoderConfig
from maskwright.tasks.base import AnyTask, Encoded, TrainingInstance
from maskwright.tasks.windows import Window

MOST_HELD = 50_000  # examples whose encodings stay in memory
_AT_ONCE = 2000
_TURNS = 3  # epochs in which each blank example is read once


def windows_of(instances: Iterable[Sequence[TrainingInstance]]) -> Iterator[Window]:
    return (window for parts in instances for part in parts for window in part.windows)


class EncodedOnUse(Sequence[list[TrainingInstance]]):
    """The instances of each example, for a task whose examples do not depend on each other."""

    def __init__(self, task: AnyTask, examples: Sequence[Example]) -> None:
        self._task, self._examples = task, examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, row: Any) -> Any:
        examples = [self._examples[row]]
        return next(iter(self._task.instances(examples, self._task.encode(examples))), [])

    def __iter__(self) -> Iterator[list[TrainingInstance]]:
        for part in in_batches(self._examples, _AT_ONCE):
            yield from self._task.instances(part, self._task.encode(part))


@dataclass
class Census:
    """Counts over encoded examples: all of those that train, or a sample."""

    token_counts: Ints
    examples: int = 0
    windows: int = 0
    tokens: int = 0
    outputs: int = 0
    longest: int = 0
    long: Counter[str] = field(default_factory=Counter)  # examples by their --long policy

    def add(self, instances: Sequence[Sequence[TrainingInstance]]) -> None:
        windows = list(windows_of(instances))
        ids = np.concatenate([np.zeros(0, np.int64), *(window.input.ids for window in windows)])
        self.token_counts += np.bincount(ids, minlength=len(self.token_counts))
        self.examples += len(instances)
        self.windows += len(windows)
        self.tokens += len(ids)
        self.outputs += sum(len(window.output_positions) for window in windows)
        self.longest = max([self.longest, *map(len, windows)])


def census_of(task: AnyTask, examples: Iterable[Example]) -> Census:
    """Encodes the examples a part at a time, and keeps only the counts."""
    census = Census(np.zeros(task.input_encoder.tokenizer.size, np.int64))
    for part in in_batches(examples, _AT_ONCE):
        encoded = task.encode(part)
        census.add(task.instances(part, encoded))
        census.long.update(one.long for one in encoded if one.long)
    return census


@dataclass(frozen=True)
class EncodedDataset:
    """A task with its examples encoded."""

    task: AnyTask
    instances: Sequence[list[TrainingInstance]]
    rows: Sequence[int]  # the first example behind each of them
    census: Census
    valid: Sequence[Example]
    valid_encoded: Sequence[Encoded]
    metric: str
    blank_rows: Sequence[int] = ()  # examples that take turns, since they teach little

    @cached_property
    def _kinds(self) -> tuple[Ints, Ints]:
        is_blank = np.isin(self.rows, self.blank_rows)
        return np.flatnonzero(~is_blank), np.flatnonzero(is_blank)

    @property
    def epoch_size(self) -> int:
        full, blank = self._kinds
        return len(full) + math.ceil(len(blank) / _TURNS)

    def of_epoch(self, epoch: int) -> Ints:
        """Returns the places in `instances` of the examples that the epoch reads."""
        full, blank = self._kinds
        turn = np.arange(self.epoch_size - len(full)) * _TURNS + epoch
        return np.concatenate([full, blank.take(turn, mode="wrap")])

    def flops(self, config: EncoderConfig, window: Window, frozen: int = 0) -> float:
        """Returns the FLOPs of training on a window, given the states of the `frozen` layers."""
        share = len(window.output_positions) / len(window)
        return len(window) * self._token_flops(config, len(window), share, frozen)

    def example_flops(self, config: EncoderConfig, frozen: int = 0) -> float:
        """The same for an average example."""
        census = self.census
        length, share = census.tokens / census.windows, census.outputs / census.tokens
        return self.example_tokens * self._token_flops(config, length, share, frozen)

    def _token_flops(
        self, config: EncoderConfig, length: float, share: float, frozen: int
    ) -> float:
        head = self.task.spec.head.name
        share = 1 if config.averages(head) else share
        return config.training_flops(length, share, head == "mlm", frozen)

    @property
    def example_tokens(self) -> float:
        return self.census.tokens / self.census.examples

    @property
    def windows(self) -> list[Window]:
        return list(windows_of(self.instances))

    @property
    def is_held(self) -> bool:
        """Whether the instances are in memory, so that each reading gives the same windows."""
        return not isinstance(self.instances, EncodedOnUse)

    @property
    def is_counted(self) -> bool:
        """Whether the census covers every example."""
        return self.census.examples >= len(self.instances)
