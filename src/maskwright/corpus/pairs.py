"""Next-sentence prediction pairs: the second segment follows the first or is random."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.inputs import Input, Packing, sentence_bounds
from maskwright.corpus.passages import Passage


def pairing_obstacle(passages: Iterable[Passage]) -> str | None:
    """Returns why the text cannot give both true and random pairs, or None if it can."""
    documents: set[int] = set()
    continues = False
    for passage in passages:
        if len(passage.tokens) and len(documents) < 2:
            documents.add(passage.document)
        continues = continues or len(passage.sentences) > 1
        if continues and len(documents) > 1:
            return None
    return "it is one document" if len(documents) < 2 else "each document is a single sentence"


def segment_pairs(passages: list[Passage], packing: Packing) -> Iterator[Input]:
    rng, room = packing.rng, packing.frame.max_pair_tokens
    for passage in passages:
        bounds = sentence_bounds(passage, room).tolist()
        first = 0
        while first < len(bounds) - 1:
            target = int(rng.integers(2, room + 1)) if rng.random() < packing.short_share else room
            last = min(bisect_left(bounds, bounds[first] + target), len(bounds) - 1)
            cut = int(rng.integers(first + 1, last)) if last - first > 1 else last
            front = passage.tokens[bounds[first] : bounds[cut]]
            is_random = cut == last or rng.random() < 0.5
            if is_random:
                back = _random_segment(passage, packing, target - len(front))
                last = cut  # the unused sentences start the next input
            else:
                back = passage.tokens[bounds[cut] : bounds[last]]
            yield _pair_input(front, back, bounds[last] - bounds[first], is_random, packing)
            first = last


def sentence_pairs(passages: list[Passage], packing: Packing) -> Iterator[Input]:
    for passage in passages:
        bounds = sentence_bounds(passage, packing.frame.max_pair_tokens)
        sentences = np.split(passage.tokens, bounds[1:-1]) if len(passage.tokens) else []
        index = 0
        while index < len(sentences):
            is_random = len(sentences) == 1 or packing.rng.random() < 0.5
            if is_random:
                front, back = sentences[index], _random_segment(passage, packing, 1)
            else:
                # A last sentence pairs with the one before it, so that the labels stay balanced.
                first = min(index, len(sentences) - 2)
                front, back = sentences[first : first + 2]
            used = sentences[index : index + (1 if is_random else 2)]
            yield _pair_input(front, back, sum(map(len, used)), is_random, packing)
            index += len(used)


def _random_segment(passage: Passage, packing: Packing, target: int) -> Ints:
    """Returns about `target` tokens of whole sentences from a random other document."""
    while True:
        other = packing.corpus[int(packing.rng.integers(len(packing.corpus)))]
        if len(other.tokens) and other.document != passage.document:
            break
    bounds = sentence_bounds(other, packing.frame.max_pair_tokens)
    start = bounds[packing.rng.integers(len(bounds) - 1)]
    last = min(int(np.searchsorted(bounds, start + max(target, 1))), len(bounds) - 1)
    return other.tokens[start : bounds[last]]


def _pair_input(front: Ints, back: Ints, consumed: int, is_random: bool, packing: Packing) -> Input:
    room = packing.frame.max_pair_tokens
    if len(front) + len(back) > room:
        # Same as dropping one token at a time from the longer side (the second on a tie).
        keep = min(len(front), max(room - len(back), (room + 1) // 2))
        front, back = _trimmed(front, keep, packing), _trimmed(back, room - keep, packing)
    return packing.frame.pair(front, back, consumed, is_random)


def _trimmed(tokens: Ints, keep: int, packing: Packing) -> Ints:
    """Trims to `keep` tokens, dropping each from the front or back with equal probability."""
    start = int(packing.rng.binomial(len(tokens) - keep, 0.5))
    return tokens[start : start + keep]
