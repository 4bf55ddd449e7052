"""Prepared corpora: tokens stored once, unpadded, and read through memory maps."""

import gzip
import sqlite3
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from maskwright.arrays import bounds_of
from maskwright.corpus.passages import Passage, document_hash, tokenize
from maskwright.errors import InputError, first_line, require
from maskwright.readers.documents import RawCorpus
from maskwright.storage import digest_of, read_versioned, staged, write_json
from maskwright.tokenizer.core import Tokenizer

FORMAT_VERSION = 1
MANIFEST = "corpus.json"
SHARD_TOKENS = 500_000_000
# One row a passage. The ends count from the start of the shard.
INDEX = np.dtype(
    [("document", "<i8"), ("token_end", "<u4"), ("sentence_end", "<u4"), ("size", "<u4")]
)
_SENTENCE = np.dtype("<u2")
_TOKENIZER = "tokenizer.json.gz"
_PARTS = ("tokens", "sentences", "passages")


def is_prepared(path: Path) -> bool:
    return (path / MANIFEST).is_file() and (path / _TOKENIZER).is_file()


def _recipe_digest(raw: RawCorpus, tokenizer_fingerprint: str, keep_duplicates: bool) -> str:
    """Equal only where preparing again would give the same corpus."""
    return digest_of([], f"{raw.digest} {tokenizer_fingerprint} {keep_duplicates}")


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
            self._types = (np.dtype(manifest["token_type"]), _SENTENCE, INDEX)
        except KeyError as error:
            raise InputError(f"{folder / MANIFEST}: has no {error}; prepare it again") from None
        self.tokens = sum(shard["tokens"] for shard in self._shards)
        self.size = sum(shard["size"] for shard in self._shards)
        self._starts: list[int] = bounds_of([shard["passages"] for shard in self._shards]).tolist()
        # Each map holds a file descriptor.
        self._shard = lru_cache(maxsize=128)(self._map_shard)
        for number, shard in enumerate(self._shards):
            for part, dtype in zip(_PARTS, self._types, strict=True):
                path = _shard_path(folder, number, part)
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
        document, token_end, sentence_end, size = rows[row].item()
        _, token_start, sentence_start, _ = rows[row - 1].item() if row else (0, 0, 0, 0)
        return Passage(
            tokens[token_start:token_end], sentences[sentence_start:sentence_end], document, size
        )

    def __iter__(self) -> Iterator[Passage]:
        return (self[index] for index in range(len(self)))

    def index(self) -> Iterator[tuple[int, NDArray[np.void]]]:
        """Each shard's `INDEX` rows, with the number of its first passage."""
        for number, start in enumerate(self._starts[:-1]):
            yield start, self._shard(number)[2]

    def tokenizer(self) -> Tokenizer:
        path = self.folder / _TOKENIZER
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

    def _map_shard(self, number: int) -> list[NDArray[Any]]:
        return [
            np.asarray(np.memmap(_shard_path(self.folder, number, part), dtype, mode="r"))
            for part, dtype in zip(_PARTS, self._types, strict=True)
        ]


def prepared_once(
    raw: RawCorpus, tokenizer: Tokenizer, out: Path, keep_duplicates: bool = False
) -> PreparedCorpus:
    """Reuses what `out` holds, if it was made from the same text in the same way."""
    if not is_prepared(out):
        return write_corpus(raw, tokenizer, out, keep_duplicates)
    corpus = PreparedCorpus(out)
    require(
        corpus.digest == _recipe_digest(raw, tokenizer.fingerprint, keep_duplicates),
        f"{out}: already holds a corpus prepared from other text, or with another tokenizer "
        "or settings; name a new or empty folder",
    )
    return corpus


def write_corpus(
    raw: RawCorpus, tokenizer: Tokenizer, out: Path, keep_duplicates: bool = False
) -> PreparedCorpus:
    token_type = np.dtype("<u2" if tokenizer.size <= 65_536 else "<u4")
    with staged(out) as folder:
        documents = raw if keep_duplicates else _distinct(raw, folder / "seen.sqlite")
        passages = _with_tokens(tokenize(documents, tokenizer), raw)
        shards: list[dict[str, int]] = []
        for first in passages:
            shards.append(_write_shard(chain([first], passages), folder, len(shards), token_type))
        require(shards, f"{raw}: the tokenizer finds no tokens in this text")
        packed = gzip.compress(tokenizer.backend.to_str().encode(), compresslevel=6, mtime=0)
        (folder / _TOKENIZER).write_bytes(packed)
        manifest = {
            "format_version": FORMAT_VERSION,
            "documents": raw.tally.kept,
            "digest": _recipe_digest(raw, tokenizer.fingerprint, keep_duplicates),
            "tokenizer_fingerprint": tokenizer.fingerprint,
            "special_tokens": tokenizer.roles(),
            "token_type": token_type.str,
            "shards": shards,
        }
        write_json(folder / MANIFEST, manifest)
    raw.tally.announce()
    return PreparedCorpus(out)


def _distinct(raw: RawCorpus, scratch: Path) -> Iterator[str]:
    """The hashes seen so far are kept on disk, so that memory does not grow with the corpus."""
    with closing(sqlite3.connect(scratch)) as seen:
        seen.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;"
            "CREATE TABLE seen (hash INTEGER PRIMARY KEY);"
        )
        for text in raw:
            if seen.execute(
                "INSERT OR IGNORE INTO seen VALUES (?)", [document_hash(text)]
            ).rowcount:
                yield text
            else:
                raw.tally.skipped["duplicate"] += 1
    scratch.unlink()


def _with_tokens(passages: Iterable[Passage], raw: RawCorpus) -> Iterator[Passage]:
    previous = None
    for passage in passages:
        if len(passage.tokens):
            yield passage
        elif passage.document != previous:
            raw.tally.skipped["with no tokens"] += 1
        previous = passage.document


def _write_shard(
    passages: Iterable[Passage], folder: Path, number: int, token_type: np.dtype[Any]
) -> dict[str, int]:
    """Takes passages until the shard is full."""
    counts = {"tokens": 0, "sentences": 0, "passages": 0, "size": 0}
    paths = [_shard_path(folder, number, part) for part in _PARTS]
    with paths[0].open("wb") as tokens, paths[1].open("wb") as lengths, paths[2].open("wb") as rows:
        for passage in passages:
            counts["tokens"] += len(passage.tokens)
            counts["sentences"] += len(passage.sentences)
            counts["passages"] += 1
            counts["size"] += passage.size
            tokens.write(passage.tokens.astype(token_type).tobytes())
            lengths.write(passage.sentences.astype(_SENTENCE).tobytes())
            row = (passage.document, counts["tokens"], counts["sentences"], passage.size)
            rows.write(np.array(row, INDEX).tobytes())
            if counts["tokens"] >= SHARD_TOKENS:
                break
    return counts


def _shard_path(folder: Path, number: int, part: str) -> Path:
    return folder / f"{number:05}.{part}"
