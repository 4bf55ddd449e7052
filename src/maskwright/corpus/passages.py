"""Documents as tokens. A passage is a document, or a part of a long one cut between sentences."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from maskwright.arrays import Ints
from maskwright.corpus.sentences import split_sentences
from maskwright.grouping import by_budget
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.remembered import ID_TYPE, RememberedWords

# The unit of shuffling, so that one book is spread over an epoch and never fills a batch.
PASSAGE_CHARACTERS = 64_000
GROUP_CHARACTERS = 500_000  # tokenized in one batch
# One row per passage. Ends are offsets into its chunk, or into its shard once stored.
INDEX = np.dtype(
    [("document", "<i8"), ("token_end", "<u4"), ("sentence_end", "<u4"), ("size", "<u4")]
)
SENTENCE = np.dtype("<u2")


@dataclass(frozen=True)
class Passage:
    tokens: Ints
    sentences: Ints  # the number of tokens in each
    document: int  # the hash of the whole document's text
    size: int  # bytes of UTF-8

    def part(self, first: int, last: int) -> "Passage":
        """Returns sentences `first` up to `last`, with a proportional byte size."""
        start, end = (int(self.sentences[:edge].sum()) for edge in (first, last))
        size = round(self.size * (end - start) / max(len(self.tokens), 1))
        return Passage(self.tokens[start:end], self.sentences[first:last], self.document, size)


@dataclass(frozen=True)
class Chunk:
    """The passages of several documents, concatenated in the layout of a shard."""

    tokens: Ints
    sentences: Ints
    index: NDArray[np.void]
    tokenless: int  # number of documents that produced no tokens

    def __iter__(self) -> Iterator[Passage]:
        first_token = first_sentence = 0
        for document, token_end, sentence_end, size in self.index.tolist():
            tokens = self.tokens[first_token:token_end]
            yield Passage(tokens, self.sentences[first_sentence:sentence_end], document, size)
            first_token, first_sentence = token_end, sentence_end


def document_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def tokenize(documents: Iterable[str], tokenizer: Tokenizer) -> Iterator[Passage]:
    words = RememberedWords(tokenizer)
    for group in in_groups(documents):
        yield from chunk_of(group, words)


def in_groups(documents: Iterable[str]) -> Iterator[list[str]]:
    return by_budget(documents, GROUP_CHARACTERS)


def chunk_of(documents: list[str], words: RememberedWords) -> Chunk:
    passages = (
        _Text(number, sentences, "".join(sentences))
        for number, document in enumerate(documents)
        for sentences in by_budget(split_sentences(document), PASSAGE_CHARACTERS)
    )
    hashes = list(map(document_hash, documents))
    lengths: list[int] = []
    tokens, rows, kept = bytearray(), [], set()
    for group in by_budget(passages, GROUP_CHARACTERS):  # a document can exceed the budget
        encoded = iter(words.encode_all([text for one in group for text in one.sentences]))
        for one in group:
            if sentences := list(filter(None, islice(encoded, len(one.sentences)))):
                tokens += b"".join(sentences)
                lengths.extend(map(len, sentences))
                ends = len(tokens) // ID_TYPE.itemsize, len(lengths)
                rows.append((hashes[one.document], *ends, len(one.whole.encode())))
                kept.add(one.document)
    return Chunk(
        np.frombuffer(tokens, ID_TYPE),
        np.array(lengths, np.int64) // ID_TYPE.itemsize,
        np.array(rows, INDEX),
        len(documents) - len(kept),
    )


@dataclass(frozen=True)
class _Text:
    document: int  # its number in the group
    sentences: list[str]
    whole: str

    def __len__(self) -> int:
        return len(self.whole)
