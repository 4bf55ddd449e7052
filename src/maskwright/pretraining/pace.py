"""How fast this machine pretrains: its device's steps, and the making of their batches."""

import time
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from maskwright.corpus.formats import FORMATS, InputSettings
from maskwright.corpus.inputs import Frame, Packing
from maskwright.corpus.passages import Passage
from maskwright.masking import strategy_named
from maskwright.masking.strategy import MaskSettings
from maskwright.notices import hushed
from maskwright.objectives.masked_inputs import MaskedBatch, masked_inputs
from maskwright.spec.config import SIZES
from maskwright.spec.families.modernbert import MODERNBERT
from maskwright.tokenizer.train import TokenizerSettings, learn_tokenizer
from maskwright.training.settings import TrainSettings
from maskwright.training.speed import step_speed

# The useful FLOP/s of training a model of one of the named sizes, in that format and masking.
Pace: TypeAlias = Callable[[str, TrainSettings, InputSettings, MaskSettings], float]
_PASSAGES, _SENTENCES, _SENTENCE_TOKENS = 64, 20, 25


def measured_pace(
    size: str, train: TrainSettings, inputs: InputSettings, masks: MaskSettings
) -> float:
    width, length, mask_rate = SIZES[size]["width"], 128, 0.3
    config = MODERNBERT.configure(
        vocab_size=8 * width, max_positions=length, ffn_width=3 * width // 2, **SIZES[size]
    )
    tokens = 32_768 if train.device.startswith("cuda") else 2048
    computing = step_speed(config, train, length, mask_rate, tokens)[0]
    flops = config.training_flops(length, mask_rate)
    # The two are added, since the one core that feeds a GPU also launches its kernels.
    return flops / (flops / computing + feeding_seconds(inputs, masks))


@cache
def feeding_seconds(inputs: InputSettings, masks: MaskSettings) -> float:
    """Returns the seconds that packing, masking and joining take for each token of made-up text."""
    with hushed():
        tokenizer = learn_tokenizer(["A few words to time with."], TokenizerSettings(270))
    rng, sentences = np.random.default_rng(0), np.full(_SENTENCES, _SENTENCE_TOKENS)
    text = rng.choice(tokenizer.ordinary_ids, (_PASSAGES, sentences.sum()))
    passages = [Passage(ids, sentences, number, len(ids)) for number, ids in enumerate(text)]
    packing = Packing(Frame.of(tokenizer, inputs.max_length), rng, passages, inputs.short_share)
    strategy = strategy_named(masks.masking)(masks, tokenizer, np.ones(tokenizer.size, np.int64))

    def timed() -> float:
        started = time.perf_counter()
        packed = list(FORMATS[inputs.format].pack(passages, packing))
        places = ((number,) for number in range(len(packed)))
        batch = MaskedBatch.of(masked_inputs(packed, places, strategy, masks.mask_rate, 0))
        return (time.perf_counter() - started) / len(batch.original_ids)

    return min(timed(), timed())
