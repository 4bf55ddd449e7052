"""Tokenizes raw text into a prepared corpus, in bounded memory."""

import gzip
import re
import sqlite3
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.corpus.documents import RawCorpus
from maskwright.corpus.passages import SENTENCE, Chunk, document_hash
from maskwright.corpus.shards import (
    FORMAT_VERSION,
    MANIFEST,
    PARTS,
    SUMMARY,
    TOKENIZER,
    PreparedCorpus,
    is_prepared,
    shard_path,
)
from maskwright.corpus.workers import chunks_of, usual_workers
from maskwright.errors import RunError, require
from maskwright.storage import (
    LOCK,
    PARTIAL,
    digest_of,
    kept_only_if_used,
    locked,
    require_vacant,
    staged,
    write_json,
)
from maskwright.tokenizer.core import Tokenizer

SHARD_TOKENS = 500_000_000
SUMMARISED_TOKENS = 5_000_000  # a smaller corpus is quick to scan
_CORPUS_FILES = re.compile(rf"\d+\.({'|'.join(PARTS)})|{re.escape(TOKENIZER)}|{re.escape(SUMMARY)}")


def prepared_once(
    raw: RawCorpus,
    tokenizer: Tokenizer,
    out: Path,
    keep_duplicates: bool = False,
    workers: int | None = None,
) -> PreparedCorpus:
    """Prepares `raw` into `out`, or reuses `out` if it has the same text and settings."""
    if not is_prepared(out):
        with _locked_output(out), staged(out) as folder:
            _write(raw, tokenizer, folder, keep_duplicates, workers or usual_workers())
        raw.stats.announce()
    corpus = PreparedCorpus(out)
    require(
        corpus.digest == _recipe_digest(raw, tokenizer, keep_duplicates),
        f"{out}: already holds a corpus prepared from other text, or with another tokenizer "
        "or settings; name a new or empty folder",
    )
    return corpus


def _recipe_digest(raw: RawCorpus, tokenizer: Tokenizer, keep_duplicates: bool) -> str:
    """Hashes everything that determines the prepared corpus."""
    return digest_of([], f"{raw.digest} {tokenizer.fingerprint} {keep_duplicates}")


@contextmanager
def _locked_output(out: Path) -> Iterator[None]:
    """Locks `out` and removes the leftovers of a killed attempt. A failure leaves nothing."""
    unfinished = (out / PARTIAL).is_dir()
    left = [path for path in out.glob("*") if unfinished and _CORPUS_FILES.fullmatch(path.name)]
    require_vacant(out, ignoring=(LOCK, *(path.name for path in left)))
    with kept_only_if_used(out), locked(out, leaves_file=lambda: False):
        for path in left:
            path.unlink()
        yield


def _write(
    raw: RawCorpus, tokenizer: Tokenizer, folder: Path, keep_duplicates: bool, workers: int
) -> None:
    token_type = np.dtype("<u2" if tokenizer.size <= 65_536 else "<u4")
    shards: list[dict[str, int]] = []
    # Closed on a failure too, since Windows could not delete the folder with its database open.
    with closing(_distinct(raw, folder / "seen.sqlite")) as distinct:
        documents = raw if keep_duplicates else distinct
        chunks = _with_tokens(chunks_of(documents, tokenizer, workers), raw)
        for first in chunks:
            shards.append(_write_shard(chain([first], chunks), folder, len(shards), token_type))
    require(shards, f"{raw}: the tokenizer finds no tokens in this text")
    packed = gzip.compress(tokenizer.backend.to_str().encode(), compresslevel=6, mtime=0)
    (folder / TOKENIZER).write_bytes(packed)
    manifest = {
        "format_version": FORMAT_VERSION,
        "documents": raw.stats.kept,
        "digest": _recipe_digest(raw, tokenizer, keep_duplicates),
        "tokenizer_fingerprint": tokenizer.fingerprint,
        "special_tokens": tokenizer.roles(),
        "token_type": token_type.str,
        "shards": shards,
    }
    write_json(folder / MANIFEST, manifest)
    if (corpus := PreparedCorpus(folder)).tokens >= SUMMARISED_TOKENS:
        corpus.summary.save(folder / SUMMARY)


def _distinct(raw: RawCorpus, scratch: Path) -> Generator[str, None, None]:
    """Yields unique documents. Seen hashes are kept on disk to bound memory."""
    try:
        with closing(sqlite3.connect(scratch)) as seen:
            seen.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;"
                "CREATE TABLE seen (hash INTEGER PRIMARY KEY);"
            )
            insert = "INSERT OR IGNORE INTO seen VALUES (?)"
            for text in raw:
                if seen.execute(insert, [document_hash(text)]).rowcount:
                    yield text
                else:
                    raw.stats.skipped["duplicate"] += 1
    except sqlite3.OperationalError as error:
        raise RunError(f"{scratch}: cannot be written: {error}") from None
    scratch.unlink()


def _with_tokens(chunks: Iterable[Chunk], raw: RawCorpus) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.tokenless:
            raw.stats.skipped["with no tokens"] += chunk.tokenless
        if len(chunk.index):
            yield chunk


def _write_shard(
    chunks: Iterable[Chunk], folder: Path, number: int, token_type: np.dtype[Any]
) -> dict[str, int]:
    """Writes chunks until the shard is full, and returns its counts."""
    counts: Counter[str] = Counter()
    paths = [shard_path(folder, number, part) for part in PARTS]
    with paths[0].open("wb") as tokens, paths[1].open("wb") as lengths, paths[2].open("wb") as rows:
        for chunk in chunks:
            index = chunk.index.copy()
            index["token_end"] += counts["tokens"]
            index["sentence_end"] += counts["sentences"]
            tokens.write(chunk.tokens.astype(token_type).tobytes())
            lengths.write(chunk.sentences.astype(SENTENCE).tobytes())
            rows.write(index.tobytes())
            counts.update(
                tokens=len(chunk.tokens),
                sentences=len(chunk.sentences),
                passages=len(index),
                size=int(index["size"].sum()),
            )
            if counts["tokens"] >= SHARD_TOKENS:
                break
    return dict(counts)
