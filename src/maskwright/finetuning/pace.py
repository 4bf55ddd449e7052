"""How fast this machine would train a run's model."""

from dataclasses import replace
from typing import NamedTuple

from maskwright.finetuning.plan import FinetunePlan
from maskwright.spec.config import EncoderConfig
from maskwright.training.speed import step_speed

_USED_WORDS = 2000


class Pace(NamedTuple):
    flops: float  # a second
    update: float  # the optimizer's seconds for each parameter

    def seconds(self, flops: float, updated: float) -> float:
        return flops / self.flops + updated * self.update


def with_used_words(config: EncoderConfig) -> EncoderConfig:
    """Without masking, only the embeddings of the tokens in the data are updated."""
    return replace(config, vocab_size=min(config.vocab_size, config.pad_id + _USED_WORDS))


def pace_of(plan: FinetunePlan) -> Pace:
    """Times a step of a shallow copy of the model, on a batch like the data's."""
    data, train = plan.encoded, plan.stages[-1].train
    tokens = round(data.example_tokens * train.batch_size)
    tokens = min(
        tokens, train.micro_batch_tokens or tokens, 1024 if train.device == "cpu" else tokens
    )
    length = round(data.census.tokens / data.census.windows)
    return Pace(*step_speed(with_used_words(plan.config), train, length, 0.15, tokens))
