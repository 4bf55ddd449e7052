"""Texts as vectors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from maskwright.arrays import Floats
from maskwright.data.examples import Example
from maskwright.errors import InputError, require
from maskwright.grouping import in_batches
from maskwright.inference.backends.base import Engine, Readout, run_all
from maskwright.tasks.pooling import Pooling, unit_length
from maskwright.tasks.windows import Framing, Window, most_context

_TEXTS_IN_HAND = 1024


@dataclass(frozen=True)
class Embedded:
    vector: Floats  # a row for each token, where nothing is pooled
    tokens: int  # that were computed
    long: str | None


@dataclass(frozen=True)
class Embedder:
    framing: Framing
    pooling: Pooling  # with no modes, each token keeps its vector
    layers: tuple[int, ...]

    def each(self, engine: Engine, examples: Iterable[Example]) -> Iterator[Embedded]:
        for part in in_batches(examples, _TEXTS_IN_HAND if self.pooling.modes else 32):
            for one in (self._pooled if self.pooling.modes else self._by_token)(engine, part):
                vector = unit_length(one.vector) if self.pooling.normalize else one.vector
                yield replace(one, vector=vector.astype(np.float32))

    def _pooled(self, engine: Engine, examples: Sequence[Example]) -> Iterator[Embedded]:
        texts = self.framing.whole([one.text for one in examples], examples, self.pooling)
        windows = [window for text in texts for window in text.windows]
        readout = Readout("states", self.layers)
        vectors = iter(run_all(engine, readout, windows, lambda _, rows: self.pooling.pooled(rows)))
        for text in texts:
            vector = np.average(list(islice(vectors, len(text.windows))), 0, text.shares)
            yield Embedded(vector, sum(map(len, text.windows)), text.long)

    def _by_token(self, engine: Engine, examples: Sequence[Example]) -> Iterator[Embedded]:
        """A token's vector is from the window that gives it most context."""
        framing, room = self.framing, self.framing.frame.room
        texts = framing.ids([self.pooling.cased(one.text) for one in examples])
        longs = [
            framing.policy(one, len(ids), room) for one, ids in zip(examples, texts, strict=True)
        ]
        spans = [framing.overlapping(len(ids), room, room) for ids in texts]
        windows = [
            Window(framing.frame.single(ids[span.start : span.stop]), np.arange(len(span) + 2))
            for ids, own in zip(texts, spans, strict=True)
            for span in own
        ]
        outputs = iter(run_all(engine, Readout("states", self.layers), windows))
        for own, long in zip(spans, longs, strict=True):
            parts, owners = list(islice(outputs, len(own))), most_context(own, own[-1].stop)
            inner = [
                part[1:-1][owners[span.start : span.stop] == number]
                for number, (part, span) in enumerate(zip(parts, own, strict=True))
            ]
            rows = np.concatenate([parts[0][:1], *inner, parts[-1][-1:]])
            yield Embedded(rows, sum(map(len, parts)), long)


def layer_numbers(asked: Sequence[int], layers: int) -> tuple[int, ...]:
    """0 is the embeddings, and -1 the last layer. That one alone is the empty tuple."""
    for number in asked:
        if not -layers - 1 <= number <= layers:
            raise InputError(f"--layer {number}: this model has 0 (its embeddings) to {layers}")
    numbers = sorted(number % (layers + 1) for number in asked)
    require(len(set(numbers)) == len(numbers), "--layer names one layer twice")
    return () if numbers == [layers] else tuple(numbers)
