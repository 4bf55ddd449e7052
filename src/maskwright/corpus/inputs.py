"""Types shared by the input formats: special-token framing and the resulting input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from maskwright.arrays import Ints, bounds_of
from maskwright.corpus.passages import Passage
from maskwright.tokenizer.core import Tokenizer


class Passages(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Passage: ...
    def __iter__(self) -> Iterator[Passage]: ...


@dataclass(slots=True)
class Input:
    ids: Ints  # including special tokens
    consumed: int  # corpus tokens this input uses; over an epoch they sum to the corpus size
    second_start: int | None = None  # index where token type 1 begins
    is_random: bool | None = None  # whether a pair's second segment is from another document

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Frame:
    max_length: int
    cls: int
    sep: int
    pair_separators: int
    marks_second: bool = True  # whether the tokenizer gives a pair's second part its own type

    @classmethod
    def of(cls, tokenizer: Tokenizer, max_length: int) -> "Frame":
        special = tokenizer.special
        marks_second = tokenizer.second_segment > 0
        return cls(max_length, special.cls, special.sep, tokenizer.pair_separators, marks_second)

    @property
    def max_content_tokens(self) -> int:
        return self.max_length - 2

    @property
    def max_pair_tokens(self) -> int:
        return self.max_content_tokens - self.pair_separators

    def single(self, tokens: Ints, consumed: int = 0) -> Input:
        return Input(self._join([self.cls], tokens, [self.sep]), consumed)

    def pair(
        self, first: Ints, second: Ints, consumed: int = 0, is_random: bool | None = None
    ) -> Input:
        middle = [self.sep] * self.pair_separators
        ids = self._join([self.cls], first, middle, second, [self.sep])
        return Input(ids, consumed, len(first) + 2 if self.marks_second else None, is_random)

    @staticmethod
    def _join(*parts: Ints | list[int]) -> Ints:
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")


@dataclass(frozen=True)
class Packing:
    """The context that an input format gets along with a block's passages."""

    frame: Frame
    rng: np.random.Generator
    corpus: Passages  # the source of random second segments
    short_share: float = 0.0


@dataclass(frozen=True)
class Format:
    pack: Callable[[list[Passage], Packing], Iterator[Input]]
    pairs: bool = False
    short: bool = False  # whether batches are filled by tokens, not by a count of inputs
    crosses: bool | None = None  # for plain runs of sentences: whether one may join documents


def sentence_bounds(passage: Passage, longest: int) -> Ints:
    """Returns sentence boundaries, splitting any sentence of more than `longest` tokens."""
    bounds = bounds_of(passage.sentences)
    extra = [
        np.arange(bounds[index] + longest, bounds[index + 1], longest)
        for index in np.flatnonzero(passage.sentences > longest)
    ]
    return np.sort(np.concatenate([bounds, *extra])) if extra else bounds
