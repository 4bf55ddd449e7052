"""Inputs of consecutive whole sentences. Every token lands in exactly one of them."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from maskwright.arrays import Ints
from maskwright.corpus.inputs import Input, Packing, sentence_bounds
from maskwright.corpus.passages import Passage


def full_sentences(passages: list[Passage], packing: Packing) -> Iterator[Input]:
    """Packs sentences into inputs, crossing document boundaries with one separator."""
    frame = packing.frame
    separator = np.array([frame.sep])
    parts: list[Ints] = []
    used = consumed = 0
    for passage in passages:
        bounds = sentence_bounds(passage, frame.max_content_tokens).tolist()
        start = 0
        while start < bounds[-1]:
            room = frame.max_content_tokens - used - bool(parts)
            end = bounds[max(bisect_right(bounds, start + room) - 1, 0)]
            if end > start:
                used += end - start + bool(parts)
                consumed += end - start
                tokens = passage.tokens[start:end]
                parts += [separator, tokens] if parts else [tokens]
                start = end
            if start < bounds[-1]:
                yield frame.single(np.concatenate(parts), consumed)
                parts, used, consumed = [], 0, 0
    if parts:
        yield frame.single(np.concatenate(parts), consumed)


def doc_sentences(passages: list[Passage], packing: Packing) -> Iterator[Input]:
    """Packs sentences into inputs that never cross a document boundary."""
    for passage in passages:
        yield from full_sentences([passage], packing)
