"""A seeded, size-capped sample of a corpus, which bounds the memory of tokenizer training."""

import hashlib
import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_SNIPPET_CHARACTERS = 4000
# Memory grows with distinct words. Text without spaces is nearly all distinct, so it costs more.
_LONG_RUN = re.compile(r"(?<!\S)\S{24,}")
_LONG_RUN_WEIGHT = 15


@dataclass(frozen=True)
class Sample:
    texts: list[str]
    size: int
    corpus_size: int

    def __str__(self) -> str:
        return f"{self.size / 1e6:,.2f} of the corpus's {self.corpus_size / 1e6:,.2f} MB"


def sample_text(documents: Iterable[str], megabytes: float, seed: int) -> Sample:
    """Samples the snippets with the lowest hashes, from the whole corpus and without repeats."""
    heap: list[tuple[int, int, bytes]] = []
    held = set()
    load = corpus_size = 0
    cutoff = 1 << 64
    for document in documents:
        for snippet in _snippets(document):
            data = snippet.encode()
            corpus_size += len(data)
            digest = hashlib.blake2b(data, digest_size=8, key=str(seed).encode()).digest()
            rank = int.from_bytes(digest)
            if rank >= cutoff or rank in held:
                continue
            long_runs = len("".join(_LONG_RUN.findall(snippet)).encode())
            cost = len(data) + _LONG_RUN_WEIGHT * long_runs
            heapq.heappush(heap, (-rank, cost, data))
            held.add(rank)
            load += cost
            while load > megabytes * 1e6 and len(heap) > 1:
                negative_rank, cost, _ = heapq.heappop(heap)
                cutoff = -negative_rank
                held.remove(cutoff)
                load -= cost
    size = sum(len(data) for _, _, data in heap)
    return Sample([data.decode() for _, _, data in sorted(heap)], size, corpus_size)


def _snippets(document: str) -> Iterator[str]:
    start = 0
    while start < len(document):
        end = start + _SNIPPET_CHARACTERS
        if end < len(document) and (space := document.rfind(" ", start + 1, end)) > 0:
            end = space
        yield document[start:end]
        start = end
