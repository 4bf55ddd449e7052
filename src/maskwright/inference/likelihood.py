"""Pseudo-log-likelihood: how well each token of a text is guessed from all the others."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from maskwright.arrays import Ints
from maskwright.data.examples import Example
from maskwright.grouping import by_budget
from maskwright.inference.backends.base import VOCABULARY, Engine, hidden_log_shares, run_all
from maskwright.tasks.windows import Framing, Window


@dataclass(frozen=True)
class Scored:
    """A text's pseudo-log-likelihood."""

    log_likelihood: float  # nats, summed over the tokens
    tokens: int
    perplexity: float
    long: str | None = None


def score_all(engine: Engine, framing: Framing, examples: Sequence[Example]) -> Iterator[Scored]:
    room, texts = framing.frame.room, framing.ids([one.text for one in examples])
    longs = [framing.policy(one, len(ids), room) for one, ids in zip(examples, texts, strict=True)]
    texts = [ids[:room] if framing.long == "truncate" else ids for ids in texts]
    places = [np.flatnonzero(~framing.tokenizer.is_special[ids]) for ids in texts]
    # Made as they are needed: a text of n tokens is n inputs.
    windows = (
        _hiding(ids, int(at), framing) for ids, own in zip(texts, places, strict=True) for at in own
    )
    shares = (
        hidden_log_shares(window, logits).item()
        for group in by_budget(windows, engine.batch_tokens)
        for window, logits in zip(group, run_all(engine, VOCABULARY, group), strict=True)
    )
    for own, long in zip(places, longs, strict=True):
        total = math.fsum(next(shares) for _ in own)
        yield Scored(total, len(own), math.exp(min(-total / max(len(own), 1), 700)), long)


def _hiding(ids: Ints, at: int, framing: Framing) -> Window:
    room = framing.frame.room
    start = np.clip(at - room // 2, 0, max(len(ids) - room, 0))
    shown, place = framing.frame.single(ids[start : start + room]), at - start + 1
    shown.ids[place] = framing.tokenizer.special.mask
    return Window(shown, np.array([place]), ids[at : at + 1])
