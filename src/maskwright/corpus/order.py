"""The order of training inputs. An (epoch, block, offset) cursor resumes it without replay."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.formats import FORMATS, InputSettings, require_pairable
from maskwright.corpus.inputs import Frame, Input, Packing
from maskwright.corpus.passages import Passage
from maskwright.corpus.split import TrainingText
from maskwright.seeds import Purpose, generator

BLOCK_TOKENS = 2_000_000
BLOCK_PASSAGES = 50_000


@dataclass(frozen=True)
class Placed:
    input: Input
    place: tuple[int, ...]  # uniquely identifies the input, and seeds its masks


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
        self._loaded: tuple[int, int] | None = None
        self._inputs: list[Placed] = []

    def peek(self) -> Placed:
        cursor = self.cursor
        while True:
            if self._loaded != (cursor.epoch, cursor.block):
                self._inputs = self._block(cursor.epoch, cursor.block)
                self._loaded = (cursor.epoch, cursor.block)
            if cursor.offset < len(self._inputs):
                return self._inputs[cursor.offset]
            laps, cursor.block = divmod(cursor.block + 1, self.blocks)
            cursor.epoch += laps
            cursor.offset = 0

    def take(self) -> Placed:
        placed = self.peek()
        self.cursor.offset += 1
        self.cursor.consumed += placed.input.consumed
        return placed

    def _block(self, epoch: int, position: int) -> list[Placed]:
        def rng(purpose: Purpose, *where: int) -> np.random.Generator:
            return generator(self.seed, purpose, self.source, *where)

        copy = epoch % self.copies if self.copies else epoch
        block = int(shuffled(np.array([position]), self.blocks, rng(Purpose.ORDER, epoch))[0])
        size = len(self.text)
        slots = np.arange(block * size // self.blocks, (block + 1) * size // self.blocks)
        members = shuffled(slots, size, rng(Purpose.BLOCKS, copy)).tolist()
        packing = Packing(
            self.frame, rng(Purpose.PACKING, copy, block), self.text, self.settings.short_share
        )
        inputs = list(FORMATS[self.settings.format].pack([self.text[i] for i in members], packing))
        order = rng(Purpose.ORDER, epoch, block).permutation(len(inputs)).tolist()
        return [Placed(inputs[i], (self.source, copy, block, i)) for i in order]


class Mixture:
    """Interleaves streams, drawing from the one furthest behind its share of the tokens."""

    def __init__(self, streams: Sequence[Stream], weights: Sequence[float] = ()) -> None:
        self.streams = streams
        sizes = weights or [stream.tokens for stream in streams]
        self.shares = [size / sum(sizes) for size in sizes]
        self.epoch_tokens = sum(stream.tokens for stream in streams)

    @property
    def epochs(self) -> float:
        return sum(stream.cursor.consumed for stream in self.streams) / self.epoch_tokens

    def peek(self) -> Placed:
        return self._furthest_behind().peek()

    def take(self) -> Placed:
        return self._furthest_behind().take()

    def opening(self, tokens: int) -> Ints:
        """Returns about the next `tokens` tokens, at most one epoch, without consuming them."""
        state, inputs, left = self.state(), [], min(tokens, self.epoch_tokens)
        while left > 0:
            inputs.append(one := self.take().input)
            left -= max(one.consumed, 1)
        self.restore(state)
        return np.concatenate([one.ids for one in inputs])

    def state(self) -> list[dict[str, Any]]:
        return [asdict(stream.cursor) for stream in self.streams]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for stream, cursor in zip(self.streams, state, strict=True):
            stream.cursor = Cursor(**cursor)

    def _furthest_behind(self) -> Stream:
        return min(self.streams, key=lambda s: s.cursor.consumed / self.shares[s.source])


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
