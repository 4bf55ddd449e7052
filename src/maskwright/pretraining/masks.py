"""Showing what a model would see and predict."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Unpack

import numpy as np

from maskwright.corpus.documents import ReadSettings
from maskwright.corpus.formats import FORMATS, InputSettings, require_pairable
from maskwright.corpus.inputs import Frame, Packing
from maskwright.corpus.pairs import pairing_obstacle
from maskwright.corpus.passages import Passage
from maskwright.corpus.sources import open_corpora, passages_of, tokenizer_of
from maskwright.errors import require, require_positive, require_seed
from maskwright.locations import ModelLike
from maskwright.masking import mask_settings, strategy_named
from maskwright.notices import counted, log
from maskwright.options import keywords
from maskwright.options.base import Data, takes
from maskwright.options.parsing import parse
from maskwright.options.pretraining import MasksOptions
from maskwright.results import Result, Results
from maskwright.seeds import Purpose, generator

_USUAL_LENGTH = 128
_LEAST_TOKENS_READ = 100_000  # so that random second segments come from many documents


@dataclass(frozen=True, repr=False)
class MaskedExample(Result):
    """One input, before and after masking."""

    original_ids: list[int]
    input_ids: list[int]
    masked_positions: list[int]  # every target: masked, randomised or kept
    is_random: bool | None  # for a pair, whether its second segment is from another document


@takes(MasksOptions)
def masks(
    corpus: Data,
    tokenizer: ModelLike,
    *,
    count: int = 3,
    seed: int = 0,
    **options: Unpack[keywords.Masks],
) -> Results[MaskedExample]:
    """Returns the corpus's first `count` inputs, masked as at the start of training."""
    asked = parse(MasksOptions, options)
    require_positive(count=count)
    require_seed(seed)
    inputs = asked.into(
        InputSettings, max_length=_USUAL_LENGTH if asked.max_length is None else asked.max_length
    )
    settings = mask_settings(asked)
    corpora = open_corpora(corpus, asked.into(ReadSettings))
    loaded = tokenizer_of(tokenizer)

    # A pair may use up a whole input's worth of text for each of its segments.
    wanted = max(2 * count * inputs.max_length, _LEAST_TOKENS_READ)
    passages = _first(passages_of(corpora, loaded), wanted, FORMATS[inputs.format].pairs)
    require(passages, f"{corpora[0]}: the tokenizer finds no tokens in this text")
    require_pairable(str(corpora[0]), passages, inputs)
    counts = np.bincount(np.concatenate([p.tokens for p in passages]), minlength=loaded.size)
    strategy = strategy_named(settings.masking)(settings, loaded, counts)
    frame = Frame.of(loaded, inputs.max_length)
    packing = Packing(frame, generator(seed, Purpose.PACKING), passages, inputs.short_share)

    examples = Results[MaskedExample]()
    for number, one in enumerate(islice(FORMATS[inputs.format].pack(passages, packing), count)):
        masked = strategy.mask(one.ids, settings.mask_rate, generator(seed, Purpose.MASKS, number))
        ids = one.ids.tolist(), masked.input_ids.tolist(), masked.positions.tolist()
        examples.append(MaskedExample(*ids, one.is_random))
    if len(examples) < count:
        log.info(f"the corpus holds only {counted(len(examples), 'input')}")
    return examples


def _first(passages: Iterable[Passage], tokens: int, pairs: bool) -> list[Passage]:
    taken = []
    for passage in passages:
        if len(passage.tokens):
            taken.append(passage)
            tokens -= len(passage.tokens)
        if tokens <= 0 and not (pairs and pairing_obstacle(taken)):
            break
    return taken
