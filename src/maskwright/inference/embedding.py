"""Texts as vectors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from maskwright.arrays import Floats
from maskwright.data.examples import Example
from maskwright.errors import InputError, require
from maskwright.grouping import in_batches
from maskwright.inference.backends.base import Backend, OutputKind, run_all
from maskwright.tasks.pooling import Pooling, unit_length
from maskwright.tasks.windows import InputEncoder, Window, most_context

_TEXTS_IN_HAND = 1024


@dataclass(frozen=True)
class Embedded:
    vector: Floats  # a row for each token, where nothing is pooled
    tokens: int  # that were computed
    long: str | None


@dataclass(frozen=True)
class Embedder:
    input_encoder: InputEncoder
    pooling: Pooling  # with no modes, each token keeps its vector
    layers: tuple[int, ...]

    def each(self, backend: Backend, examples: Iterable[Example]) -> Iterator[Embedded]:
        for part in in_batches(examples, _TEXTS_IN_HAND if self.pooling.modes else 32):
            for one in (self._pooled if self.pooling.modes else self._by_token)(backend, part):
                vector = unit_length(one.vector) if self.pooling.normalize else one.vector
                yield replace(one, vector=vector.astype(np.float32))

    def _pooled(self, backend: Backend, examples: Sequence[Example]) -> Iterator[Embedded]:
        texts = self.input_encoder.whole([one.text for one in examples], examples, self.pooling)
        windows = [window for text in texts for window in text.windows]
        output_kind = OutputKind("states", self.layers)
        vectors = iter(
            run_all(backend, output_kind, windows, lambda _, rows: self.pooling.pooled(rows))
        )
        for text in texts:
            vector = np.average(list(islice(vectors, len(text.windows))), 0, text.weights)
            yield Embedded(vector, sum(map(len, text.windows)), text.long)

    def _by_token(self, backend: Backend, examples: Sequence[Example]) -> Iterator[Embedded]:
        """A token's vector is from the window that gives it most context."""
        input_encoder, room = self.input_encoder, self.input_encoder.frame.max_content_tokens
        texts = input_encoder.ids([self.pooling.cased(one.text) for one in examples])
        longs = [
            input_encoder.policy(one, len(ids), room)
            for one, ids in zip(examples, texts, strict=True)
        ]
        spans = [input_encoder.overlapping(len(ids), room, room) for ids in texts]
        windows = [
            Window(
                input_encoder.frame.single(ids[span.start : span.stop]), np.arange(len(span) + 2)
            )
            for ids, own in zip(texts, spans, strict=True)
            for span in own
        ]
        outputs = iter(run_all(backend, OutputKind("states", self.layers), windows))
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
