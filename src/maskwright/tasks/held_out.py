"""Scoring a masked model on fixed masks, which no training setting changes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np
import torch

from maskwright.arrays import Floats, Ints
from maskwright.corpus.formats import FORMATS, InputSettings
from maskwright.corpus.inputs import Frame, Input, Packing, Passages
from maskwright.corpus.order import in_order
from maskwright.corpus.pairs import pairing_obstacle
from maskwright.corpus.passages import Passage
from maskwright.grouping import by_budget
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.strategy import MaskSettings
from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import Model, NextSentenceHead
from maskwright.seeds import Purpose, generator
from maskwright.tasks.masked_batch import MaskedBatch, MaskedInput
from maskwright.tokenizer.core import Tokenizer
from maskwright.training.task import Metrics, Spread

BATCH_TOKENS = 4096
_SEED = 0
_MOST_PAIRS = 2000


@dataclass
class Sums:
    examples: int = 0
    tokens: int = 0
    bytes: int = 0
    targets: int = 0
    correct: int = 0
    nats: float = 0.0
    frequency_nats: float = 0.0

    @property
    def loss(self) -> float:
        return self.nats / self.targets if self.targets else math.nan

    @property
    def loss_per_byte(self) -> float:
        return self.loss * self.tokens / max(self.bytes, 1)


def fixed_masks(inputs: Iterable[Input], tokenizer: Tokenizer) -> Iterator[MaskedInput]:
    """Dynamic masks at 15%, which depend on an input's number alone."""
    strategy = Dynamic(MaskSettings(), tokenizer, np.zeros(0, np.int64))
    has_target = False
    for number, one in enumerate(inputs):
        rate = strategy.settings.mask_rate
        if not has_target:  # even a text of one word must have a loss
            rate = max(rate, 1 / max(len(strategy.eligible(one.ids)), 1))
        masked = strategy.mask(one.ids, rate, generator(_SEED, Purpose.HELD_OUT, number))
        has_target = has_target or len(masked.positions) > 0
        yield MaskedInput(one, masked)


def masked_sums(
    model: Model,
    tokenizer: Tokenizer,
    passages: Iterable[Passage],
    max_length: int,
    frequency_nats: Floats | None = None,
    batch_tokens: int = BATCH_TOKENS,
    spread: Spread = map,
) -> Sums:
    """Keeps running sums, so that memory does not grow with the text."""
    sums = Sums()

    def tallied() -> Iterator[Passage]:
        for passage in passages:
            sums.tokens += len(passage.tokens)
            sums.bytes += passage.size
            yield passage

    inputs = in_order(tallied(), Frame.of(tokenizer, max_length))
    batches = by_budget(fixed_masks(inputs, tokenizer), batch_tokens)
    for part in spread(partial(_batch_sums, model, frequency_nats), batches):
        for name, amount in vars(part).items():
            setattr(sums, name, getattr(sums, name) + amount)
    return sums


@torch.inference_mode()
def _batch_sums(model: Model, frequency_nats: Floats | None, examples: list[MaskedInput]) -> Sums:
    batch = MaskedBatch.of(examples)
    logits = model.token_logits(model.encoder(batch.packed, batch.rows))
    of_targets = logits.gather(1, on_device_of(logits, batch.targets)[:, None])
    peak = logits.amax(1, keepdim=True)
    log_total = logits.sub_(peak).exp_().sum(1, keepdim=True).log()
    return Sums(
        examples=len(examples),
        targets=len(batch.rows),
        correct=int((of_targets == peak).sum()),
        nats=float((peak - of_targets + log_total).cpu().double().sum()),
        frequency_nats=0 if frequency_nats is None else float(frequency_nats[batch.targets].sum()),
    )


@torch.inference_mode()
def _pair_sums(model: Model, pairs: list[Input]) -> tuple[float, int]:
    """The next-sentence loss, and how many are judged rightly."""
    batch = PackedBatch.of([pair.ids for pair in pairs], [pair.second_start for pair in pairs])
    logits = model.head(NextSentenceHead)(model.encoder(batch, batch.first_rows))
    labels = on_device_of(logits, np.array([pair.is_random for pair in pairs]))
    loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    return float(loss), int((logits.argmax(1) == labels).sum())


@dataclass(frozen=True)
class HeldOut:
    texts: Mapping[str, Passages]
    shares: Mapping[str, float]  # of the loss that ranks checkpoints
    tokenizer: Tokenizer
    inputs: InputSettings
    token_counts: Ints  # of the training text
    strangers: Passages  # where random second segments come from, if a text is one document

    @cached_property
    def tokens(self) -> int:
        return sum(len(passage.tokens) for text in self.texts.values() for passage in text)

    def evaluate(self, model: Model, spread: Spread) -> Metrics:
        counts = self.token_counts + 1.0
        surprise = -np.log(counts / counts.sum())
        each = {
            name: masked_sums(
                model, self.tokenizer, text, self.inputs.max_length, surprise, spread=spread
            )
            for name, text in self.texts.items()
        }
        weighted = [(self.shares[name], sums) for name, sums in each.items()]
        metrics: Metrics = {
            "valid_loss": sum(share * sums.loss for share, sums in weighted),
            "baseline_loss": sum(
                share * sums.frequency_nats / max(sums.targets, 1) for share, sums in weighted
            ),
            "loss_per_byte": sum(share * sums.loss_per_byte for share, sums in weighted),
        }
        if len(each) > 1:
            metrics["valid_loss_by_corpus"] = {name: sums.loss for name, sums in each.items()}
        if self.inputs.nsp:
            metrics |= self._next_sentence(model, spread)
        return metrics

    @cached_property
    def _pairs(self) -> list[Input]:
        frame = Frame.of(self.tokenizer, self.inputs.max_length)
        pack = FORMATS[self.inputs.format].pack
        pairs: list[Input] = []
        for text in self.texts.values():
            others = self.strangers if pairing_obstacle(text) else text
            packing = Packing(frame, generator(_SEED, Purpose.PACKING), others)
            made = (pair for passage in text for pair in pack([passage], packing))
            pairs += islice(made, _MOST_PAIRS)
        return pairs

    def _next_sentence(self, model: Model, spread: Spread) -> Metrics:
        parts = spread(partial(_pair_sums, model), by_budget(self._pairs, BATCH_TOKENS))
        loss, correct = map(sum, zip(*parts, strict=True))
        count = len(self._pairs)
        random_share = sum(bool(pair.is_random) for pair in self._pairs) / count
        return {
            "valid_nsp_loss": loss / count,
            "nsp_accuracy": correct / count,
            "nsp_majority": max(random_share, 1 - random_share),
        }
