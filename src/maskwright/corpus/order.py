"""The order of training inputs. An (epoch, block, offset) cursor resumes it without replay."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.formats import FORMATS, InputSettings, require_pairable
from maskwright.corpus.inputs import Frame, Input, Packing
from maskwright.corpus.packing import Layout
from maskwright.corpus.passages import Passage
from maskwright.corpus.split import TrainingText
from maskwright.seeds import Purpose, generator

BLOCK_TOKENS = 2_000_000
BLOCK_PASSAGES = 50_000
Place: TypeAlias = tuple[int, ...]  # identifies an input, and seeds its masks
_Contents: TypeAlias = tuple[Ints, Ints, Callable[[Ints], list[Input]]]  # a `Block`'s last fields


@dataclass(frozen=True)
class Block:
    """The inputs that some passages make, by their numbers. Their tokens are read on demand."""

    place: tuple[int, ...]
    order: Ints  # the numbers, in the order of training
    lengths: Ints
    consumed: Ints
    read: Callable[[Ints], list[Input]]


@dataclass(frozen=True)
class Taken:
    """Inputs in the order of training: each one's block, and its number there."""

    blocks: list[Block]
    owners: Ints
    numbers: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def first_place(self) -> Place:
        return *self.blocks[self.owners[0]].place, int(self.numbers[0])

    def read(self, part: slice = slice(None)) -> tuple[list[Input], list[Place]]:
        owners, inputs, places = self.owners[part], list[Input](), list[Place]()
        for owner in np.unique(owners).tolist():
            block, numbers = self.blocks[owner], self.numbers[part][owners == owner]
            inputs += block.read(numbers)
            places += zip(*map(repeat, block.place), numbers.tolist(), strict=False)
        order = np.argsort(np.argsort(owners, kind="stable")).tolist()
        return [inputs[at] for at in order], [places[at] for at in order]


@dataclass
class Cursor:
    epoch: int = 0
    block: int = 0
    offset: int = 0
    consumed: int = 0  # corpus tokens, over all epochs


def shuffled(indices: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Maps `indices` through a random permutation of `range(size)` without materialising it."""
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = rng.integers(2**64, size=6, dtype=np.uint64)
    values = indices.astype(np.uint64)
    pending = np.arange(len(values))
    # A Feistel network permutes a power of four; values past `size` go through it again.
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


class Stream:
    """An endless stream of one corpus's inputs. With `copies`, they recur every `copies` epochs."""

    def __init__(
        self,
        text: TrainingText,
        source: int,
        frame: Frame,
        settings: InputSettings,
        seed: int,
        copies: int | None = None,
    ) -> None:
        require_pairable(text.name, text, settings)
        self.text, self.source, self.frame = text, source, frame
        self.settings, self.seed, self.copies = settings, seed, copies
        self.tokens = text.tokens
        self.blocks = 1 + max(text.corpus.tokens // BLOCK_TOKENS, len(text) // BLOCK_PASSAGES)
        self.cursor = Cursor()
        self._loaded: tuple[tuple[int, int], Block] | None = None

    def upcoming(self, most: int) -> tuple[Block, Ints]:
        """Returns the next inputs' numbers, up to the end of their block, and consumes none."""
        cursor = self.cursor
        while True:
            where = cursor.epoch, cursor.block
            if self._loaded is None or self._loaded[0] != where:
                self._loaded = where, self._block(*where)
            if cursor.offset < len((block := self._loaded[1]).order):
                return block, block.order[cursor.offset : cursor.offset + most]
            laps, cursor.block = divmod(cursor.block + 1, self.blocks)
            cursor.epoch += laps
            cursor.offset = 0

    def _block(self, epoch: int, position: int) -> Block:
        def rng(purpose: Purpose, *where: int) -> np.random.Generator:
            return generator(self.seed, purpose, self.source, *where)

        copy = epoch % self.copies if self.copies else epoch
        block = int(shuffled(np.array([position]), self.blocks, rng(Purpose.ORDER, epoch))[0])
        size = len(self.text)
        slots = np.arange(block * size // self.blocks, (block + 1) * size // self.blocks)
        members = shuffled(slots, size, rng(Purpose.BLOCKS, copy))
        crosses = FORMATS[self.settings.format].crosses
        if crosses is None:
            lengths, consumed, read = self._packed(members, rng(Purpose.PACKING, copy, block))
        else:
            lengths, consumed, read = self._laid_out(members, crosses)
        order = rng(Purpose.ORDER, epoch, block).permutation(len(lengths))
        return Block((self.source, copy, block), order, lengths, consumed, read)

    def _laid_out(self, members: Ints, crosses: bool) -> _Contents:
        corpus, extents = self.text.corpus, self.text.extents(members)

        def tokens(passages: Ints, starts: Ints, ends: Ints) -> Ints:
            shards, origins = extents.shards[passages], extents.token_starts[passages]
            return corpus.read("tokens", shards, origins + starts, origins + ends)

        first, counts = extents.sentence_starts, extents.sentences
        sentences = corpus.read_dense("sentences", extents.shards, first, first + counts)
        layout = Layout(sentences, counts, self.frame, crosses)
        return layout.lengths, layout.consumed, partial(layout.inputs, read=tokens)

    def _packed(self, members: Ints, rng: np.random.Generator) -> _Contents:
        packing = Packing(self.frame, rng, self.text, self.settings.short_share)
        with self.text.corpus.opened():
            passages = [self.text[index] for index in members.tolist()]
            inputs = list(FORMATS[self.settings.format].pack(passages, packing))
        lengths, consumed = np.array([(len(one), one.consumed) for one in inputs]).reshape(-1, 2).T
        return lengths, consumed, lambda numbers: [inputs[number] for number in numbers.tolist()]


class Mixture:
    """Interleaves streams, drawing from the one furthest behind its share of the tokens."""

    def __init__(self, streams: Sequence[Stream], weights: Sequence[float] = ()) -> None:
        self.streams = streams
        sizes = weights or [stream.tokens for stream in streams]
        self.shares = [size / sum(sizes) for size in sizes]
        self.epoch_tokens = sum(stream.tokens for stream in streams)

    @property
    def epochs(self) -> float:
        return self._consumed / self.epoch_tokens

    @property
    def _consumed(self) -> int:
        return sum(stream.cursor.consumed for stream in self.streams)

    def take(self, room: int, last_epoch: float = math.inf, in_tokens: bool = False) -> Taken:
        """Consumes up to `room` inputs, or as many as fit in `room` tokens. It reads no token."""
        blocks, parts = list[Block](), [np.zeros((2, 0), np.int64)]
        while room and self.epochs < last_epoch:
            ahead = [stream.upcoming(room) for stream in self.streams]
            sources, numbers, lengths, consumed = self._merged(ahead)
            costs = lengths.cumsum() if in_tokens else np.arange(1, len(lengths) + 1)
            epochs = (self._consumed + consumed.cumsum() - consumed) / self.epoch_tokens
            if not (count := int(np.count_nonzero((costs <= room) & (epochs < last_epoch)))):
                break
            sources, room = sources[:count], room - costs.item(count - 1)
            for source, stream in enumerate(self.streams):
                stream.cursor.offset += len(own := consumed[:count][sources == source])
                stream.cursor.consumed += int(own.sum())
            parts.append(np.stack([len(blocks) + sources, numbers[:count]]))
            blocks += [block for block, _ in ahead]
        return Taken(blocks, *np.concatenate(parts, 1))

    def opening(self, tokens: int) -> Ints:
        """Returns about the next `tokens` tokens, at most one epoch, without consuming them."""
        state, end = self.state(), self._consumed + min(tokens, self.epoch_tokens)
        taken = self.take(tokens, end / self.epoch_tokens)
        self.restore(state)
        return np.concatenate([one.ids for one in taken.read()[0]])

    def state(self) -> list[dict[str, Any]]:
        return [asdict(stream.cursor) for stream in self.streams]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for stream, cursor in zip(self.streams, state, strict=True):
            stream.cursor = Cursor(**cursor)

    def _merged(self, ahead: list[tuple[Block, Ints]]) -> Ints:
        """Interleaves the streams' next inputs, as far as the first stream's run out.

        Returns four rows: their streams, numbers, lengths and consumed tokens.
        """
        turns, columns = [], []
        for source, (block, numbers) in enumerate(ahead):
            consumed, before = block.consumed[numbers], self.streams[source].cursor.consumed
            turns.append((before + consumed.cumsum() - consumed) / self.shares[source])
            sources = np.full(len(numbers), source)
            columns.append(np.stack([sources, numbers, block.lengths[numbers], consumed]))
        order = np.argsort(np.concatenate(turns), kind="stable")
        is_last = np.isin(order, np.cumsum(list(map(len, turns))) - 1)
        return np.concatenate(columns, 1)[:, order[: is_last.argmax() + 1]]


def in_order(passages: Iterable[Passage], frame: Frame) -> Iterator[Input]:
    """Yields full-sentences inputs in text order, a block at a time, for evaluation."""
    pack = FORMATS["full-sentences"].pack
    packing = Packing(frame, generator(0, Purpose.PACKING), [])
    block: list[Passage] = []
    tokens = 0
    for passage in passages:
        if len(passage.tokens):
            block.append(passage)
            tokens += len(passage.tokens)
        if tokens >= BLOCK_TOKENS or len(block) >= BLOCK_PASSAGES:
            yield from pack(block, packing)
            block, tokens = [], 0
    yield from pack(block, packing)
