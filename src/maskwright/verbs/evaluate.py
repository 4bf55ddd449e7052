"""Scoring a model on a corpus."""

import math
from dataclasses import dataclass
from typing import Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.corpus.formats import InputSettings
from maskwright.errors import require
from maskwright.model.folder import StoredModel
from maskwright.notices import log
from maskwright.readers.documents import ReadSettings
from maskwright.storage import PathLike
from maskwright.tasks.held_out import masked_sums
from maskwright.training.devices import choose_device
from maskwright.verbs.arguments import Paths, checked, settings_from
from maskwright.verbs.options import ReadOptions
from maskwright.verbs.sources import open_corpora, passages_of


@dataclass(frozen=True)
class Evaluation:
    examples: int  # inputs of full sentences
    tokens: int
    targets: int  # the tokens that were to be predicted
    loss: float  # nats a target
    perplexity: float
    accuracy: float
    loss_per_byte: float


def evaluate(
    model: PathLike,
    data: Paths,
    *,
    max_length: int | None = None,
    device: str = "auto",
    **options: Unpack[ReadOptions],
) -> Evaluation:
    """The masked-LM loss on all of `data`, under masks that are the same on every call."""
    corpora = open_corpora(data, settings_from(checked(options, ReadOptions), ReadSettings))
    stored = StoredModel(model)
    length = InputSettings(stored.usual_length if max_length is None else max_length).max_length
    stored.require_length(length)
    if length > stored.trained_length:
        log.warning(f"{stored.location}: no position past {stored.trained_length} was ever trained")
    where, tokenizer = choose_device(device), stored.tokenizer
    loaded = stored.load().to(where)
    with keeping_freed_memory():
        sums = masked_sums(loaded, tokenizer, passages_of(corpora, tokenizer), length)
    require(sums.targets, f"{corpora[0]}: the tokenizer knows none of this text")
    return Evaluation(
        examples=sums.examples,
        tokens=sums.tokens,
        targets=sums.targets,
        loss=sums.loss,
        perplexity=math.exp(min(sums.loss, 700)),
        accuracy=sums.correct / sums.targets,
        loss_per_byte=sums.loss_per_byte,
    )
