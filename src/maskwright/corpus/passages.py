"""Documents as tokens. A passage is a document, or a part of a long one cut between sentences."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.sentences import split_sentences
from maskwright.tokenizer.core import Tokenizer

# The unit of shuffling, so that one book is spread over an epoch and never fills a batch.
PASSAGE_CHARACTERS = 64_000
_CHARACTERS_A_CALL = 500_000


@dataclass(frozen=True)
class Passage:
    tokens: Ints
    sentences: Ints  # the number of tokens in each
    document: int  # the hash of the whole document's text
    size: int  # bytes of UTF-8

    def part(self, first: int, last: int) -> "Passage":
        """Sentences `first` up to `last`, with their share of the bytes."""
        start, end = (int(self.sentences[:edge].sum()) for edge in (first, last))
        size = round(self.size * (end - start) / max(len(self.tokens), 1))
        return Passage(self.tokens[start:end], self.sentences[first:last], self.document, size)


def document_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def tokenize(documents: Iterable[str], tokenizer: Tokenizer) -> Iterator[Passage]:
    pending: list[tuple[int, list[str]]] = []
    characters = 0
    for document in documents:
        identity = document_hash(document)
        for sentences, size in _grouped(split_sentences(document)):
            pending.append((identity, sentences))
            characters += size
            if characters >= _CHARACTERS_A_CALL:
                yield from _encoded(pending, tokenizer)
                pending, characters = [], 0
    yield from _encoded(pending, tokenizer)


def _grouped(sentences: list[str]) -> Iterator[tuple[list[str], int]]:
    group: list[str] = []
    size = 0
    for sentence in sentences:
        if size + len(sentence) > PASSAGE_CHARACTERS:
            yield group, size
            group, size = [], 0
        group.append(sentence)
        size += len(sentence)
    yield group, size


def _encoded(pending: list[tuple[int, list[str]]], tokenizer: Tokenizer) -> Iterator[Passage]:
    encoded = iter(tokenizer.encode_all([text for _, texts in pending for text in texts]))
    for identity, texts in pending:
        sentences = [ids for ids in islice(encoded, len(texts)) if ids]
        yield Passage(
            np.fromiter(chain.from_iterable(sentences), np.int64),
            np.fromiter(map(len, sentences), np.int64),
            identity,
            len("".join(texts).encode()),
        )
