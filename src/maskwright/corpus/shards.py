"""Prepared corpora: tokens stored once, unpadded, and read a passage at a time."""

import gzip
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from maskwright.arrays import Ints, bounds_of
from maskwright.corpus.passages import INDEX, SENTENCE, Passage
from maskwright.corpus.summary import Summary
from maskwright.errors import InputError, first_line, require
from maskwright.storage import read_versioned
from maskwright.tokenizer.core import Tokenizer

FORMAT_VERSION = 1
MANIFEST, TOKENIZER, SUMMARY = "corpus.json", "tokenizer.json.gz", "summary.safetensors"
PARTS = ("tokens", "sentences", "passages")
_SCANNED_AT_ONCE = 1_000_000


def is_prepared(path: Path) -> bool:
    return (path / MANIFEST).is_file() and (path / TOKENIZER).is_file()


class PreparedCorpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
        try:
            self.documents: int = manifest["documents"]
            self.digest: str = manifest["digest"]
            self.fingerprint: str = manifest["tokenizer_fingerprint"]
            self._roles = manifest["special_tokens"]
            self._shards: list[dict[str, int]] = manifest["shards"]
            self._types = (np.dtype(manifest["token_type"]), SENTENCE, INDEX)
        except KeyError as error:
            raise InputError(f"{folder / MANIFEST}: has no {error}; prepare it again") from None
        self.tokens = sum(shard["tokens"] for shard in self._shards)
        self.size = sum(shard["size"] for shard in self._shards)
        self._starts: list[int] = bounds_of([shard["passages"] for shard in self._shards]).tolist()
        # Bounded, since each open shard holds three file descriptors.
        self._shard = lru_cache(maxsize=128)(self._open_shard)
        for number, shard in enumerate(self._shards):
            for part, dtype in zip(PARTS, self._types, strict=True):
                path = shard_path(folder, number, part)
                require(
                    path.is_file() and path.stat().st_size == shard[part] * dtype.itemsize,
                    f"{path}: is missing or cut short; prepare the corpus again",
                )

    def __str__(self) -> str:
        return str(self.folder)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Passage:
        if not 0 <= index < len(self):
            raise IndexError(index)
        number = bisect_right(self._starts, index) - 1
        tokens, sentences, rows = self._shard(number)
        row = index - self._starts[number]
        *before, (document, token_end, sentence_end, size) = rows.read(
            max(row - 1, 0), row + 1
        ).tolist()
        _, token_start, sentence_start, _ = before[0] if before else (0, 0, 0, 0)
        ids = tokens.read(token_start, token_end)
        lengths = sentences.read(sentence_start, sentence_end)
        return Passage(ids, lengths, document, size)

    def __iter__(self) -> Iterator[Passage]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def summary(self) -> Summary:
        if (self.folder / SUMMARY).is_file():
            return Summary.load(self.folder / SUMMARY)
        return Summary.of((ids for _, ids in self._scan("tokens")), self._scan("passages"))

    def passages_of(self, documents: Ints) -> list[int]:
        """Returns these documents' passage indices, from the summary if it covers them all."""
        known = self.summary
        if len(known.passages) == len(self) or (documents <= known.documents.max()).all():
            return list(known.passages[np.isin(known.documents, documents)].tolist())
        wanted, found = np.sort(documents), []
        for start, rows in self._scan("passages"):
            nearest = wanted.take(np.searchsorted(wanted, rows["document"]), mode="clip")
            found += (start + np.flatnonzero(nearest == rows["document"])).tolist()
        return found

    def tokenizer(self) -> Tokenizer:
        path = self.folder / TOKENIZER
        try:
            backend = tokenizers.Tokenizer.from_buffer(gzip.decompress(path.read_bytes()))
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise InputError(f"{path}: is damaged: {first_line(error)}") from None
        return Tokenizer(backend, str(self.folder), self._roles)

    def require_tokenizer(self, tokenizer: Tokenizer) -> None:
        require(
            self.fingerprint == tokenizer.fingerprint,
            f"{self.folder}: was prepared with another tokenizer than that of {tokenizer.name}; "
            "give the raw text, or prepare it again",
        )

    def _open_shard(self, number: int) -> list["_Part"]:
        return [
            _Part(shard_path(self.folder, number, part), dtype)
            for part, dtype in zip(PARTS, self._types, strict=True)
        ]

    def _scan(self, part: str) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yields one part of every shard in chunks, each with the index of its first entry."""
        passed = 0
        for number, shard in enumerate(self._shards):
            file = self._shard(number)[PARTS.index(part)]
            for start in range(0, shard[part], _SCANNED_AT_ONCE):
                yield passed + start, file.read(start, start + _SCANNED_AT_ONCE)
            passed += shard[part]


class _Part:
    """A shard file read by seeking. With mmap, every page read would count as process memory."""

    def __init__(self, path: Path, dtype: np.dtype[Any]) -> None:
        self._file, self._dtype = path.open("rb", buffering=0), dtype
        weakref.finalize(self, self._file.close)

    def read(self, start: int, end: int) -> NDArray[Any]:
        self._file.seek(start * self._dtype.itemsize)
        return np.frombuffer(self._file.read((end - start) * self._dtype.itemsize), self._dtype)


def shard_path(folder: Path, number: int, part: str) -> Path:
    return folder / f"{number:05}.{part}"
