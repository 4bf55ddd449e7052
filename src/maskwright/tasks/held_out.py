"""Scoring a masked model on fixed masks, which no training setting changes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from maskwright.arrays import Floats, Ints
from maskwright.corpus.formats import FORMATS, InputSettings
from maskwright.corpus.inputs import Frame, Input, Packing, Passages
from maskwright.corpus.order import in_order
from maskwright.corpus.pairs import pairing_obstacle
from maskwright.corpus.passages import Passage
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.strategy import MaskSettings
from maskwright.model.batch import PackedBatch, by_token_budget
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import Model, NextSentenceHead
from maskwright.seeds import Purpose, generator
from maskwright.tasks.masked_batch import MaskedBatch, MaskedInput
from maskwright.tokenizer.core import Tokenizer
from maskwright.training.task import Metrics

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


@torch.inference_mode()
def masked_sums(
    model: Model,
    tokenizer: Tokenizer,
    passages: Iterable[Passage],
    max_length: int,
    frequency_nats: Floats | None = None,
    batch_tokens: int = BATCH_TOKENS,
) -> Sums:
    """Keeps running sums, so that memory does not grow with the text."""
    sums = Sums()

    def tallied() -> Iterator[Passage]:
        for passage in passages:
            sums.tokens += len(passage.tokens)
            sums.bytes += passage.size
            yield passage

    inputs = in_order(tallied(), Frame.of(tokenizer, max_length))
    for examples in by_token_budget(fixed_masks(inputs, tokenizer), batch_tokens):
        batch = MaskedBatch.of(examples)
        logits = model.token_logits(model.encoder(batch.packed, batch.rows))
        of_targets = logits.gather(1, on_device_of(logits, batch.targets)[:, None])
        peak = logits.amax(1, keepdim=True)
        spread = logits.sub_(peak).exp_().sum(1, keepdim=True).log()
        sums.examples += len(examples)
        sums.targets += len(batch.rows)
        sums.correct += int((of_targets == peak).sum())
        sums.nats += float((peak - of_targets + spread).cpu().double().sum())
        if frequency_nats is not None:
            sums.frequency_nats += float(frequency_nats[batch.targets].sum())
    return sums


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

    def evaluate(self, model: Model) -> Metrics:
        counts = self.token_counts + 1.0
        surprise = -np.log(counts / counts.sum())
        each = {
            name: masked_sums(model, self.tokenizer, text, self.inputs.max_length, surprise)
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
            metrics |= self._next_sentence(model)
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

    @torch.inference_mode()
    def _next_sentence(self, model: Model) -> Metrics:
        loss = correct = 0.0
        for pairs in by_token_budget(self._pairs, BATCH_TOKENS):
            batch = PackedBatch.of([p.ids for p in pairs], [p.second_start for p in pairs])
            logits = model.head(NextSentenceHead)(model.encoder(batch, batch.first_rows))
            labels = on_device_of(logits, np.array([pair.is_random for pair in pairs]))
            loss += float(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"))
            correct += int((logits.argmax(1) == labels).sum())
        count = len(self._pairs)
        random_share = sum(bool(pair.is_random) for pair in self._pairs) / count
        return {
            "valid_nsp_loss": loss / count,
            "nsp_accuracy": correct / count,
            "nsp_majority": max(random_share, 1 - random_share),
        }
