"""The defaults of pretraining, which scale with the model, the batch and the device."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    start: str
    mask_rate: float
    dropout: float | None  # None keeps the model's own
    decay: float
    tiny_lr: float  # for a width of 128 and a batch of 4,096 tokens


RECIPES = {
    "fast": Recipe("neighbour", mask_rate=0.25, dropout=0.0, decay=0.6, tiny_lr=1.5e-3),
    "roberta": Recipe("usual", mask_rate=0.15, dropout=0.1, decay=1.0, tiny_lr=1e-3),
}
CONTINUING = Recipe("usual", mask_rate=0.15, dropout=None, decay=1.0, tiny_lr=6e-4)
DEFAULT_MINUTES = 10.0
_WIDE = 512
_USUAL_BATCH_TOKENS = 4096
# By width, as the paper has it for base and large. No batch is large enough to pass these.
_HIGHEST_RATES = ((1024, 4e-4), (768, 6e-4))


def default_length(width: int) -> int:
    return 512 if width >= _WIDE else 128


def default_vocab_size(width: int, published: int) -> int:
    """A narrow model would spend most of its work on a large vocabulary."""
    return published if width >= _WIDE else 8192


def default_batch_size(width: int, max_length: int, device: str) -> int:
    tokens = _USUAL_BATCH_TOKENS if device != "cuda" else 131_072 if width >= _WIDE else 32_768
    return max(1, tokens // max_length)


def default_lr(recipe: Recipe, width: int, batch_tokens: int) -> float:
    """Falls with the width, and rises with the root of the batch, up to a ceiling."""
    scaled = recipe.tiny_lr * 128 / max(width, 128) * math.sqrt(batch_tokens / _USUAL_BATCH_TOKENS)
    highest = next((rate for least, rate in _HIGHEST_RATES if width >= least), recipe.tiny_lr)
    # What a model has learned is easily erased, so a larger batch buys it no higher rate.
    if recipe is CONTINUING:
        highest = recipe.tiny_lr * 128 / max(width, 128)
    return float(f"{min(scaled, highest):.2g}")
