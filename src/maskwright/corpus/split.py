"""The held-out split. It depends only on the text, not on the seed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.passages import Passage
from maskwright.corpus.shards import Extents, PreparedCorpus
from maskwright.errors import require
from maskwright.notices import log

HELD_OUT_SHARE = 0.05
HELD_OUT_BYTES = 500_000
_FEW_DOCUMENTS = 200


@dataclass
class TrainingText:
    """A prepared corpus minus its held-out text. A removed passage reads as empty."""

    name: str
    corpus: PreparedCorpus
    shortened: dict[int, Passage] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> Passage:
        return self.shortened.get(index) or self.corpus[index]

    def __iter__(self) -> Iterator[Passage]:
        return (self.shortened.get(index) or one for index, one in enumerate(self.corpus))

    def extents(self, indices: Ints) -> Extents:
        """A shortened passage is the front of the stored one, so it only has fewer sentences."""
        extents = self.corpus.extents(indices)
        for at in np.flatnonzero(np.isin(indices, list(self.shortened))).tolist():
            extents.sentences[at] = len(self.shortened[indices.item(at)].sentences)
        return extents

    @property
    def tokens(self) -> int:
        return self.corpus.tokens - sum(
            len(self.corpus[index].tokens) - len(rest.tokens)
            for index, rest in self.shortened.items()
        )

    def remove(self, documents: Ints) -> list[Passage]:
        """Removes every copy of these documents, and returns the newly removed passages."""
        removed = []
        for index in self.corpus.passages_of(documents):
            if index not in self.shortened:
                removed.append(self.corpus[index])
                self.shortened[index] = removed[-1].part(0, 0)
        return removed

    def token_counts(self, vocab_size: int) -> Ints:
        whole = self.corpus.summary.token_counts
        counts = np.pad(whole, (0, vocab_size - len(whole)))
        for index, rest in self.shortened.items():
            np.subtract.at(counts, self.corpus[index].tokens[len(rest.tokens) :], 1)
        return counts


def hold_out(text: TrainingText) -> list[Passage]:
    """Removes and returns whole documents, or the end of `text` if it has too few."""
    target = min(HELD_OUT_SHARE * text.corpus.size, HELD_OUT_BYTES)
    chosen, size = [], 0
    for document, document_size in _candidates(text.corpus, target):
        if size < target and size + document_size <= 2 * target:
            chosen.append(document)
            size += document_size
    if size < target / 4:
        return _hold_out_end(text, target)
    held = text.remove(np.array(chosen))
    if text.corpus.documents <= _FEW_DOCUMENTS and _is_out_of_distribution(held, text):
        held = _hold_out_every_end(text, target / text.corpus.size) or held
    return list(_without_copies(held))


def _is_out_of_distribution(held: list[Passage], text: TrainingText) -> bool:
    """Returns whether the training text's unigram model predicts `held` worse than uniform."""
    counts = text.token_counts(len(text.corpus.summary.token_counts)) + 1.0
    tokens = np.concatenate([passage.tokens for passage in held])
    return bool(np.log(counts[tokens] / counts.mean()).mean() < 0)


def _hold_out_every_end(text: TrainingText, share: float) -> list[Passage]:
    """Replaces the held-out text with each passage's end, unless all passages are too short."""
    held, fronts = [], {}
    for index in range(len(text)):
        passage = text.corpus[index]
        count = len(passage.sentences)
        if (keep := round(count * (1 - share))) < count:
            held.append(passage.part(keep, count))
            fronts[index] = passage.part(0, keep)
    if held:
        text.shortened = fronts
        log.info(
            f"{text.name}: its few documents are unlike each other, so their ends are held out"
        )
    return held


def _candidates(corpus: PreparedCorpus, target: float) -> list[tuple[int, int]]:
    """Returns (hash, size) per document in hash order, a shuffle that depends only on the text."""
    documents, owners = np.unique(corpus.summary.documents, return_inverse=True)
    sizes = np.bincount(owners, corpus.summary.sizes).astype(np.int64)
    found = list(zip(documents.tolist(), sizes.tolist(), strict=True))
    smallest = min(found, key=lambda item: item[1])
    # With only a few books, hold out the shortest whole even though it exceeds the target.
    if 2 * target < smallest[1] <= min(0.34 * corpus.size, 2 * HELD_OUT_BYTES):
        return [(smallest[0], int(2 * target))]
    return found


def _without_copies(passages: Iterable[Passage]) -> Iterable[Passage]:
    return {(p.document, p.tokens.tobytes()): p for p in passages}.values()


def _hold_out_end(text: TrainingText, target: float) -> list[Passage]:
    held: list[Passage] = []
    for index in reversed(range(len(text))):
        passage = text[index]
        count = len(passage.sentences)
        keep = int(count * max(0.0, 1 - target / max(passage.size, 1)))
        if keep < count:
            held.insert(0, passage.part(keep, count))
            text.shortened[index] = passage.part(0, keep)
            target -= held[0].size
        if keep or target <= 0:
            break
    # With --keep-duplicates, an earlier copy of the document may still have that end.
    cut = {text.corpus[index].tokens.tobytes(): rest for index, rest in text.shortened.items()}
    for index in text.corpus.passages_of(np.array([held[-1].document])):
        if rest := cut.get(text.corpus[index].tokens.tobytes()):
            text.shortened.setdefault(index, rest)
    require(
        text.tokens,
        f"{text.name}: one sentence is too little to both train on and hold out; add text, "
        "or name held-out text with --valid",
    )
    log.info(f"{text.name}: too few documents to hold out whole ones, so its end is held out")
    return held
