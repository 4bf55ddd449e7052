"""Pseudo-log-likelihood: how well each token of a text is guessed from all the others."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from maskwright.arrays import Ints
from maskwright.data.examples import Example
from maskwright.grouping import by_budget
from maskwright.inference.backends.base import VOCABULARY, Backend, hidden_log_probs, run_all
from maskwright.tasks.windows import InputEncoder, Window


@dataclass(frozen=True)
class Scored:
    """A text's pseudo-log-likelihood."""

    log_likelihood: float  # nats, summed over the tokens
    tokens: int
    perplexity: float
    long: str | None = None


def score_all(
    backend: Backend, input_encoder: InputEncoder, examples: Sequence[Example]
) -> Iterator[Scored]:
    room, texts = (
        input_encoder.frame.max_content_tokens,
        input_encoder.ids([one.text for one in examples]),
    )
    longs = [
        input_encoder.policy(one, len(ids), room) for one, ids in zip(examples, texts, strict=True)
    ]
    texts = [ids[:room] if input_encoder.long == "truncate" else ids for ids in texts]
    places = [np.flatnonzero(~input_encoder.tokenizer.is_special[ids]) for ids in texts]
    # Made as they are needed: a text of n tokens is n inputs.
    windows = (
        _hiding(ids, int(at), input_encoder)
        for ids, own in zip(texts, places, strict=True)
        for at in own
    )
    log_probs = (
        hidden_log_probs(window, logits).item()
        for group in by_budget(windows, backend.batch_tokens)
        for window, logits in zip(group, run_all(backend, VOCABULARY, group), strict=True)
    )
    for own, long in zip(places, longs, strict=True):
        total = math.fsum(next(log_probs) for _ in own)
        yield Scored(total, len(own), math.exp(min(-total / max(len(own), 1), 700)), long)


def _hiding(ids: Ints, at: int, input_encoder: InputEncoder) -> Window:
    room = input_encoder.frame.max_content_tokens
    start = np.clip(at - room // 2, 0, max(len(ids) - room, 0))
    shown, place = input_encoder.frame.single(ids[start : start + room]), at - start + 1
    shown.ids[place] = input_encoder.tokenizer.special.mask
    return Window(shown, np.array([place]), ids[at : at + 1])
