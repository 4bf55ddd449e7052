"""Inputs of consecutive whole sentences. Every token lands in exactly one of them."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from maskwright.arrays import Ints, bounds_of, parts, ranges
from maskwright.corpus.inputs import Frame, Input, Packing
from maskwright.corpus.passages import Passage

# Takes some passages' numbers, and a start and an end in each. Gives those tokens end to end.
TokenReader: TypeAlias = Callable[[Ints, Ints, Ints], Ints]


class Layout:
    """Where the inputs of some passages begin and end.

    It needs only the sentences' lengths, so a process reads no tokens but those of its own inputs.
    """

    def __init__(self, sentences: Ints, counts: Ints, frame: Frame, crosses: bool) -> None:
        """`counts` is each passage's number of sentences. `crosses` lets an input join passages."""
        self._frame, room = frame, frame.max_content_tokens
        passages = np.repeat(np.arange(len(counts)), counts)
        sizes, owners = _cut_to_fit(sentences.astype(np.int64), passages, room)
        opens = np.diff(owners, prepend=-1) > 0
        bounds, ranks = bounds_of(sizes), opens.cumsum() - 1  # ranks skip the empty passages
        self._passages, self._edges = owners[opens], bounds[np.append(opens, True)]
        gaps = ranks if crosses else ranks * room  # a separator, or more than an input can span
        following = np.searchsorted(bounds[1:] + gaps, bounds[:-1] + gaps + room, "right").item
        cuts = [0]
        while cuts[-1] < len(sizes):
            cuts.append(following(cuts[-1]))
        at = np.array(cuts)
        self._starts, self._first = bounds[at], ranks[at[:-1]]
        self._pieces = ranks[at[1:] - 1] - self._first + 1
        self.consumed = np.diff(self._starts)
        self.lengths = self.consumed + self._pieces + 1

    def inputs(self, numbers: Ints, read: TokenReader) -> list[Input]:
        """Each is the first token, and then its pieces of passages with a separator after each."""
        pieces = self._pieces[numbers]
        owners = np.repeat(np.arange(len(numbers)), pieces)
        ranks = ranges(self._first[numbers], pieces)
        origins = self._edges[ranks]
        starts = np.maximum(origins, self._starts[numbers][owners])
        ends = np.minimum(self._edges[ranks + 1], self._starts[numbers + 1][owners])
        bounds = bounds_of(self.lengths[numbers])
        ids = np.full(bounds[-1], self._frame.sep, np.int32)
        ids[bounds[:-1]] = self._frame.cls
        is_text = np.ones(len(ids), np.bool_)
        is_text[bounds[:-1]] = is_text[np.cumsum(ends - starts + 1) + owners] = False
        ids[is_text] = read(self._passages[ranks], starts - origins, ends - origins)
        return list(map(Input, parts(ids, bounds), self.consumed[numbers].tolist()))


def _cut_to_fit(sizes: Ints, owners: Ints, room: int) -> tuple[Ints, Ints]:
    """Splits each sentence that is longer than `room`, and drops the empty ones."""
    if not len(sizes) or (sizes.min() > 0 and sizes.max() <= room):
        return sizes, owners
    counts = -(-sizes // room)
    cut = np.full(counts.sum(), room)
    cut[counts.cumsum()[counts > 0] - 1] = (sizes[counts > 0] - 1) % room + 1
    return cut, np.repeat(owners, counts)


def packed_sentences(passages: list[Passage], packing: Packing, crosses: bool) -> Iterator[Input]:
    """Packs passages that are in memory."""

    def read(*where: Ints) -> Ints:
        pieces = zip(*(one.tolist() for one in where), strict=True)
        return np.concatenate([passages[number].tokens[start:end] for number, start, end in pieces])

    if any(len(passage.tokens) for passage in passages):
        sentences = [passage.sentences for passage in passages]
        counts = np.array(list(map(len, sentences)))
        layout = Layout(np.concatenate(sentences), counts, packing.frame, crosses)
        yield from layout.inputs(np.arange(len(layout.lengths)), read)
